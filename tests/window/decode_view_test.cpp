#include "views/decode/decode_view.h"

#include <QDialog>

#include <fmt/format.h>

#include "core/format/save.h"
#include "tests/support/method_builder.h"
#include "tests/window/window_fixture.h"
#include "views/decode/heat_map.h"

namespace ptescope::views {
namespace {

using testing::HasSubstr;

class DecodeViewTest : public WindowFixture {
 protected:
  void open_decode_view(const std::filesystem::path& path) {
    WindowFixture::open_program(path, "decode");
    view_ = static_cast<DecodeView*>(find_widget<QWidget>("Decode"));
  }

  /// Replaces the text of a prompt. `prompt_number` starts at 1, as in the window's labels.
  void type_prompt(const QString& text, int prompt_number = 1) {
    auto* edit = find_widget<QPlainTextEdit>(QString("Prompt %1").arg(prompt_number));
    click_at(edit, {20, 10});
    press_key(Qt::Key_A, Qt::ControlModifier);
    QTest::keyClicks(edit, text);
  }
  void click_token(int line_index, std::int64_t position) {
    auto* strip = find_widget<TokenStrip>("Tokens");
    click_at(strip->viewport(), strip->get_chip_rect(line_index, position).center());
  }

  const decode::SessionSnapshot& get_snapshot() const { return *view_->get_driver().get_snapshot(); }
  std::string get_decoded_text(int batch_index = 0) const {
    static const decode::Tokenizer kTokenizer = decode::load_tokenizer("resources/examples/tokenizer.json");
    return kTokenizer.decode(get_snapshot().sequences.at(batch_index).get_token_ids());
  }
  std::string get_label_text(const QString& label_name) {
    return find_widget<QLabel>(label_name)->text().toStdString();
  }
  HeatCellKind get_cache_cell_kind(std::int64_t row, std::int64_t column) {
    const HeatGrid& grid = find_widget<HeatMap>("Cache")->get_grid();
    return grid.cells.at(row * grid.column_count + column).kind;
  }

  DecodeView* view_ = nullptr;
};

TEST_F(DecodeViewTest, StepsForcesAndRewindsTokens) {
  open_decode_view("resources/examples/opticks.pte");
  EXPECT_THAT(get_decoded_text(), testing::StartsWith("The Rays of Light, are refracted at their Incidence"));
  save_screenshot("decode-opening");
  type_prompt("And therefore");
  EXPECT_EQ(find_widget<TokenStrip>("Tokens")->get_lines().at(0).status_text, "3 tokens, not yet processed");
  press_key(Qt::Key_Return);
  EXPECT_EQ(get_decoded_text(), "And therefore,");
  press_key(Qt::Key_F10);
  click_button("Step");
  EXPECT_EQ(get_decoded_text(), "And therefore, whene");
  EXPECT_EQ(get_cache_cell_kind(0, 3), HeatCellKind::Value);
  EXPECT_EQ(get_cache_cell_kind(7, 4), HeatCellKind::JustWritten);
  EXPECT_EQ(get_cache_cell_kind(7, 5), HeatCellKind::Empty);

  click_token(0, 4);
  EXPECT_EQ(get_decoded_text(), "And therefore, when");
  EXPECT_EQ(get_cache_cell_kind(7, 4), HeatCellKind::Empty);
  EXPECT_EQ(find_widget<TokenStrip>("Tokens")->get_lines()[0].tokens.size(), 6);
  const decode::Token second_candidate = get_snapshot().candidates.at(1).token;
  click_row("Candidates", 1);
  EXPECT_EQ(get_snapshot().sequences[0].tokens.at(4).token, second_candidate);
  EXPECT_EQ(get_snapshot().sequences[0].tokens[4].source, decode::TokenSource::Forced);
  for (int step_index = 0; step_index < 8; ++step_index) press_key(Qt::Key_F10);

  click_row("Branches", 1);
  EXPECT_EQ(find_widget<TokenStrip>("Tokens")->get_lines().at(1).divergence_position, 4);
  save_screenshot("decode-branches");
  click_token(1, 5);
  EXPECT_EQ(get_decoded_text(), "And therefore, whene");
  press_key(Qt::Key_F10, Qt::ShiftModifier);
  EXPECT_EQ(get_decoded_text(), "And therefore, when");
}

TEST_F(DecodeViewTest, RunsPausesAndStopsAtContextLimit) {
  open_decode_view(get_fixture_path("direct-bthd/model.pte"));
  type_prompt("1, 49, 46");
  find_widget<QCheckBox>("Stop")->click();
  QTest::keyClick(window_->windowHandle(), Qt::Key_F5);
  click_button("Pause");
  EXPECT_FALSE(view_->get_driver().is_running());
  press_key(Qt::Key_F5);
  EXPECT_EQ(get_snapshot().sequences.at(0).processed_token_count, 64);
  EXPECT_EQ(find_widget<TokenStrip>("Tokens")->get_lines()[0].status_text, "The context is full.");
  run_command("State: Reset position");
  EXPECT_EQ(get_cache_cell_kind(0, 9), HeatCellKind::Stale);
  save_screenshot("decode-stale");
  run_command("State: Clear state");
  EXPECT_EQ(get_cache_cell_kind(0, 9), HeatCellKind::Empty);
}

TEST_F(DecodeViewTest, ShowsAndClearsCacheThatDelegateOwns) {
  open_decode_view(get_fixture_path("mlx/llama.bpte"));
  type_prompt("1, 17, 40");
  press_key(Qt::Key_Return);
  press_key(Qt::Key_F10);
  EXPECT_EQ(get_cache_cell_kind(0, 2), HeatCellKind::Value);
  EXPECT_EQ(get_cache_cell_kind(0, 3), HeatCellKind::JustWritten);
  EXPECT_EQ(get_cache_cell_kind(0, 4), HeatCellKind::Empty);
  save_screenshot("decode-delegate");
  run_command("State: Clear state");
  EXPECT_EQ(get_cache_cell_kind(0, 2), HeatCellKind::Empty);

  // The State view links to the instructions inside the payload.
  window_->show_view("state");
  wait_until_idle();
  Q_EMIT find_widget<Table>("Instructions that access the buffer")->row_activated(0);
  wait_until_idle();
  EXPECT_EQ(get_document().get_view_name(), "graph");
  EXPECT_THAT(get_document().get_selection().call_path, testing::ElementsAre(0));
  EXPECT_TRUE(get_document().get_selection().instruction);
}

TEST_F(DecodeViewTest, TracksInstructionsAndShowsTensorsAndAttention) {
  open_decode_view("resources/examples/opticks.pte");
  run_command("Panel: Attention");
  EXPECT_EQ(find_widget<HeatMap>("Attention")->get_grid().row_count, 4);
  EXPECT_EQ(find_widget<HeatMap>("Attention")->get_grid().column_count,
            get_snapshot().sequences[0].processed_token_count);
  save_screenshot("decode-attention");
  run_command("Panel: Tensor");
  press_key(Qt::Key_F11, Qt::ControlModifier);  // Steps one layer.
  press_key(Qt::Key_F11, Qt::ControlModifier);
  const int paused_instruction_index = get_snapshot().site->instruction;
  EXPECT_EQ(get_document().get_selection().instruction, paused_instruction_index);
  EXPECT_THAT(get_label_text("Statistics"), HasSubstr("float32[1, 1, 96]"));
  save_screenshot("decode-tensor");
  press_key(Qt::Key_F11, Qt::ShiftModifier);  // Steps back one instruction.
  EXPECT_EQ(get_document().get_selection().instruction, paused_instruction_index - 1);
  press_key(Qt::Key_F9);   // Sets a breakpoint.
  press_key(Qt::Key_F10);  // Finishes the current token.
  press_key(Qt::Key_F5);   // Runs until the breakpoint.
  EXPECT_THAT(get_label_text("Message"),
              HasSubstr(fmt::format("Stopped after instruction {}", paused_instruction_index - 1)));
}

TEST_F(DecodeViewTest, ShortcutsWorkWhileTimelineIsActive) {
  open_decode_view("resources/examples/opticks.pte");
  press_key(Qt::Key_5, Qt::ControlModifier);  // Shows the fifth tab, the timeline.
  press_key(Qt::Key_F11);
  press_key(Qt::Key_F11);
  EXPECT_EQ(get_document().get_view_name(), "timeline");
  EXPECT_EQ(get_document().get_selection().instruction, 1);
  EXPECT_THAT(get_visible_text(), HasSubstr("Live at #1 "));
}

TEST_F(DecodeViewTest, DecodesBatchWithPagedCache) {
  open_decode_view("resources/examples/opticks-paged.pte");
  click_button("Add prompt");
  type_prompt("And therefore", 2);
  for (int step_index = 0; step_index < 3; ++step_index) press_key(Qt::Key_F10);
  EXPECT_EQ(get_document().get_analysis()->methods[get_document().get_selection().method].method->name, "decode_bs4");
  EXPECT_EQ(get_decoded_text(0), "The Rays of Light, are refracted");
  EXPECT_EQ(get_decoded_text(1), "And therefore, whene");
  click_token(1, 4);
  EXPECT_EQ(view_->get_driver().get_batch_index(), 1);
  EXPECT_TRUE(find_widget<QWidget>("Page table")->isVisible());
  save_screenshot("decode-paged");
}

TEST_F(DecodeViewTest, RunsTheSelectedMethod) {
  open_decode_view(get_fixture_path("paged-bs1-4/model.pte"));
  type_prompt("1,49,46");
  for (const decode::EntryPoint& entry : decode::infer_calling_convention(*get_document().get_analysis()).decoders) {
    get_document().set_selection({entry.method});
    wait_until_idle();
    click_button("Step");
    ASSERT_TRUE(get_snapshot().pipeline);
    EXPECT_TRUE(get_snapshot().pipeline->calls_method(entry.method)) << entry.method;
    EXPECT_EQ(get_snapshot().pipeline->decoder.batch_size, entry.batch_size) << entry.method;
  }
}

TEST_F(DecodeViewTest, RunsEitherOfTwoMethodsWithOneSignature) {
  Program program = *load_and_analyze("decoder-sliding-window/model.pte")->program;
  program.methods.insert(program.methods.begin(), Method(program.methods[0]));
  program.methods[0].name = "base_forward";
  program.methods[1].name = "lora_forward";
  const TemporaryDirectory directory;
  format::save_program(program, directory / "model.pte");
  open_decode_view(directory / "model.pte");
  type_prompt("5,17");
  for (const int method_index : {1, 0}) {
    get_document().set_selection({method_index});
    wait_until_idle();
    click_button("Step");
    EXPECT_EQ(get_snapshot().method, method_index);
  }
  window_->show_view("state");
  wait_until_idle();
  EXPECT_EQ(find_widget<Table>("Decoder layers")->model()->index(0, 1).data().toString(),
            "attention with a ring cache of 16 positions");
}

TEST_F(DecodeViewTest, WarnsWhenSelectedMethodIsNotDecoder) {
  open_decode_view("resources/examples/opticks.pte");
  const std::vector<Method>& methods = get_document().get_analysis()->program->methods;
  get_document().set_selection(
      {static_cast<int>(std::ranges::find_if(methods, &Method::is_constant) - methods.begin())});
  wait_until_idle();
  EXPECT_THAT(get_label_text("Problem"), HasSubstr("so the prompts are passed to forward"));
  save_screenshot("decode-other-method");
}

TEST_F(DecodeViewTest, SharesCacheAndComparesWithAnotherFile) {
  open_decode_view(get_fixture_path("direct-bs1-unshared/model.pte"));
  type_prompt("1,49,46,45,22,10,53,46,30,59,54,3,23");
  EXPECT_THAT(get_label_text("Problem"), HasSubstr("do not share their cache"));
  EXPECT_FALSE(find_widget<QAbstractButton>("Step")->isEnabled());
  save_screenshot("decode-unshared");
  click_button("Share the cache");
  EXPECT_THAT(get_label_text("Problem"), HasSubstr("does not prove"));
  EXPECT_FALSE(find_widget<QAbstractButton>("Step")->isEnabled());
  save_screenshot("decode-proposed");
  view_->findChild<QPushButton*>("confirm")->click();
  wait_until_idle();
  click_button("Step");
  click_button("Step");
  // The prompt has 13 tokens, so the generated tokens start at position 13.
  EXPECT_THAT(get_snapshot().sequences.at(0).get_token_ids(13), testing::ElementsAre(3, 42));
  view_->compare_with(get_fixture_path("quantised-int8/model.pte"));
  wait_until_idle();
  EXPECT_THAT(get_label_text("Message"), HasSubstr("The caches first differ at position 0, in the keys of layer 0"));
  save_screenshot("decode-compared");
}

TEST_F(DecodeViewTest, BreaksOnFirstNanInNonDecoderProgram) {
  MethodBuilder builder;
  const ValueId negated = builder.add_same_shape_call("aten::neg.out", {builder.add_input({2, 3})});
  const ValueId result =
      builder.add_same_shape_call("aten::exp.out", {builder.add_same_shape_call("aten::sqrt.out", {negated})});
  const TemporaryDirectory directory;
  format::save_program(builder.build_program({result}), directory / "model.pte");
  open_decode_view(directory / "model.pte");
  QTest::keyClicks(find_widget<QLineEdit>("Input 0"), "-1, -4, 9, -16, 0, 0");
  run_command("Panel: Breakpoints");
  click_button("First NaN or infinity");
  press_key(Qt::Key_F5);
  EXPECT_EQ(get_label_text("Message"), "First NaN: instruction 1 (sqrt) wrote 1 of 6 elements.");
  EXPECT_EQ(get_document().get_selection().instruction, 1);
  EXPECT_EQ(find_widget<HeatMap>("Tensor values")->get_grid().cells.at(2).kind, HeatCellKind::NotFinite);
  EXPECT_THAT(get_label_text("Statistics"), HasSubstr("max 4"));
  save_screenshot("decode-nan");
  press_key(Qt::Key_F5);
  EXPECT_EQ(get_document().get_selection().instruction, 2);
  EXPECT_THAT(get_label_text("Statistics"), HasSubstr("max 54.6"));
}

TEST_F(DecodeViewTest, AssignsInputRoleThroughDialog) {
  MethodBuilder builder;
  const ValueId tokens = builder.add_input({1, 2}, DType::Int64), bias = builder.add_input({1, 2, 2});
  const ValueId table = builder.add_constant<float>({2, 2}, {0, 9, 9, 0}), false_value = builder.add_value(false);
  const ValueId logits = builder.add_call("aten::embedding.out", {table, tokens, builder.add_int(-1), false_value,
                                                                  false_value, builder.add_tensor({1, 2, 2})});
  const TemporaryDirectory directory;
  format::save_program(
      builder.build_program({builder.add_same_shape_call("aten::add.out", {logits, bias, builder.add_int(1)})}),
      directory / "model.pte");
  open_decode_view(directory / "model.pte");
  type_prompt("0");
  EXPECT_THAT(get_label_text("Problem"), HasSubstr("Cannot infer the role of input 1 of forward"));
  click_button("Assign inputs…");
  find_widget<QComboBox>("forward input 1")->setCurrentText("zeros");
  view_->findChild<QDialog*>()->accept();
  click_button("Run");
  EXPECT_THAT(get_snapshot().sequences.at(0).get_token_ids(), testing::ElementsAre(0, 1, 0));
}

}  // namespace
}  // namespace ptescope::views
