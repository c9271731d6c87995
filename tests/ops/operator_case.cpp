#include "tests/ops/operator_case.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <ranges>
#include <sstream>

#include "core/support/error.h"

namespace ptescope::ops {
namespace {

const std::filesystem::path kCaseDirectory = "tests/ops/cases";

/// Appends `value` converted to `dtype`. Integers are rounded down. A complex element is `value + (1 - value^2) i`.
void append_element(std::vector<char>& bytes, DType dtype, double value) {
  const auto append = [&](auto element) {
    const char* begin = reinterpret_cast<const char*>(&element);
    bytes.insert(bytes.end(), begin, begin + get_element_bytes(dtype));
  };
  switch (dtype) {
    case DType::Float16:
      return append(static_cast<_Float16>(value));
    case DType::BFloat16:
      return append(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16);
    case DType::Float32:
      return append(static_cast<float>(value));
    case DType::Float64:
      return append(value);
    case DType::Complex64:
      return append(std::array{static_cast<float>(value), static_cast<float>(1 - value * value)});
    default:
      return append(static_cast<std::int64_t>(std::floor(value)));
  }
}

std::pair<double, double> get_default_range(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  if (dtype == DType::UInt8) return {0, 9};
  return is_integer(dtype) ? std::pair(-9.0, 9.0) : std::pair(-2.0, 2.0);
}

std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(std::string_view(part));
  return parts;
}

std::optional<DType> find_dtype(std::string_view name) {
  using enum DType;
  static const std::map<std::string_view, DType> dtypes{
      {"bool", Bool}, {"u8", UInt8},    {"i8", Int8},       {"i16", Int16},   {"u16", UInt16},  {"i32", Int32},
      {"i64", Int64}, {"f16", Float16}, {"bf16", BFloat16}, {"f32", Float32}, {"f64", Float64}, {"c64", Complex64}};
  const auto it = dtypes.find(name);
  return it == dtypes.end() ? std::nullopt : std::optional(it->second);
}

Value parse_literal(const std::string& token) {
  if (token == "none") return Null();
  if (token == "true" || token == "false") return token == "true";
  if (token.starts_with('\'')) return token.substr(1, token.size() - 2);
  if (token.contains('.')) return std::stod(token);
  return std::int64_t{std::stoll(token)};
}

/// All items of `token` must have the same type.
TestArgument parse_literal_list(const std::string& token) {
  Shape integers;
  std::vector<double> doubles;
  std::vector<bool> flags;
  for (const std::string& item : split_text(token.substr(1, token.size() - 2), ',')) {
    const Value value = parse_literal(item);
    if (const auto* integer = std::get_if<std::int64_t>(&value)) integers.push_back(*integer);
    if (const auto* number = std::get_if<double>(&value)) doubles.push_back(*number);
    if (const auto* flag = std::get_if<bool>(&value)) flags.push_back(*flag);
  }
  if (int(!integers.empty()) + int(!doubles.empty()) + int(!flags.empty()) > 1)
    throw std::invalid_argument("the items of the list " + token + " have different types");
  if (!doubles.empty()) return Value(doubles);
  if (!flags.empty()) return Value(flags);
  return integers;
}

class CaseParser {
 public:
  explicit CaseParser(const std::string& text) {
    std::istringstream stream(text);
    for (std::string token; stream >> token;) {
      if (token.ends_with(';')) token.pop_back();
      token.starts_with('+') ? parse_option(token) : tokens_.push_back(token);
    }
  }

  OperatorCase parse() && {
    graph_ = &case_.graph;
    parse_call();
    graph_->outputs = updated_operands_;
    graph_->outputs.append_range(results_);
    if (skip_token("==")) parse_reference();
    if (position_ < tokens_.size()) throw_error("unexpected token {}", tokens_[position_]);
    return std::move(case_);
  }

 private:
  bool skip_token(std::string_view token) {
    if (position_ == tokens_.size() || tokens_[position_] != token) return false;
    ++position_;
    return true;
  }

  const std::string& read_token() {
    if (position_ == tokens_.size()) throw_error("an argument or a result is missing");
    return tokens_[position_++];
  }

  void parse_option(const std::string& token) {
    if (token.starts_with("+flops=")) {
      case_.flop_count = std::stod(token.substr(token.find('=') + 1));
    } else if (token.starts_with("+bundle=")) {
      case_.bundle = token.substr(token.find('=') + 1);
    } else if (token.starts_with("+hash=")) {
      case_.output_hash = std::stoull(token.substr(token.find('=') + 1), nullptr, 16);
    } else if (token == "+not_executable") {
      case_.is_executable = false;
    } else if (token == "+unspecified_values") {
      case_.has_unspecified_values = true;
    } else if (token == "+inexact_shape") {
      case_.has_inexact_shape = true;
    } else {
      throw_error("unknown option {}", token);
    }
  }

  /// Parses the calls after `==` into `case_.reference`, which has the same operand tensors as the case.
  void parse_reference() {
    graph_ = &case_.reference.emplace();
    graph_->tensors.assign_range(case_.graph.tensors | std::views::take(case_.graph.get_first_result_index()));
    results_.clear();
    updated_operands_.clear();
    while (position_ < tokens_.size()) parse_call();
    if (results_.empty()) results_ = updated_operands_;
    const std::size_t output_count = std::max<std::size_t>(case_.graph.outputs.size(), 1);
    if (results_.size() < output_count) throw_error("the reference has fewer than {} results", output_count);
    graph_->outputs.assign(results_.end() - output_count, results_.end());
  }

  void parse_call() {
    const std::string& name = read_token();
    const OperatorDef* def = find_operator(name);
    if (!def) throw_error("{} has no definition", name);
    std::vector<Parameter> parameters = def->parameters;
    if (def->has(Trait::UpdatesSelf)) parameters[0].access = AccessKind::ReadWrite;
    if (is_primitive(def->kind)) parameters.push_back({"result", AccessKind::Write});

    TestCall call{def, std::vector<TestArgument>(parameters.size())};
    first_operand_.reset();
    for (auto [parameter, argument] : std::views::zip(parameters, call.arguments)) {
      if (parameter.access != AccessKind::Write) argument = parse_argument(parameter);
    }
    const bool has_results = skip_token("->");
    for (auto [parameter, argument] : std::views::zip(parameters, call.arguments)) {
      if (parameter.access != AccessKind::Write) continue;
      argument = has_results ? parse_argument(parameter) : TensorArgument{add_result({}, {}, parameter)};
    }
    graph_->calls.push_back(std::move(call));
  }

  TestArgument parse_argument(const Parameter& parameter) {
    if (skip_token("{")) {
      TensorListArgument list{.has_optional_items = parameter.name == "indices"};
      while (!skip_token("}")) list.indices.push_back(parse_tensor(read_token(), parameter));
      return list;
    }
    const std::string& token = read_token();
    if (const auto index = parse_tensor(token, parameter)) return TensorArgument{*index};
    return token.starts_with('(') ? parse_literal_list(token) : parse_literal(token);
  }

  /// Returns the index of the tensor that `token` denotes, or nullopt if it denotes none. Adds the tensor to `graph_`
  /// if it is new, and updates `first_operand_` and `updated_operands_`.
  std::optional<int> parse_tensor(const std::string& token, const Parameter& parameter) {
    std::optional<int> index;
    if (token.starts_with('%')) {
      index = std::stoi(token.substr(1));
    } else if (token.starts_with('&')) {
      index = results_.at(std::stoi(token.substr(1)));
    } else if (token.starts_with('^')) {
      index = results_.at(results_.size() - token.size());
    } else {
      index = parse_new_tensor(token, parameter);
    }
    if (!first_operand_) first_operand_ = index;
    if (index && parameter.access == AccessKind::ReadWrite) updated_operands_.push_back(*index);
    return index;
  }

  std::optional<int> parse_new_tensor(std::string_view token, const Parameter& parameter) {
    const bool is_constant = token.starts_with('$'), is_channels_last = token.starts_with('~');
    if (is_constant || is_channels_last) token.remove_prefix(1);
    const std::size_t sizes_begin = token.find('['), sizes_end = token.find(']');
    const auto dtype = find_dtype(token.substr(0, sizes_begin));
    if (!dtype) return std::nullopt;
    std::optional<Shape> sizes;
    if (sizes_begin != std::string_view::npos) {
      sizes.emplace();
      for (const std::string& size : split_text(token.substr(sizes_begin + 1, sizes_end - sizes_begin - 1), ',')) {
        sizes->push_back(std::stoll(size));
        if (is_constant || is_channels_last || size.ends_with('!')) case_.fixed_sizes.insert(sizes->back());
      }
    }
    if (parameter.access == AccessKind::Write) {
      const int index = add_result(dtype, sizes, parameter);
      graph_->tensors[index].is_channels_last = is_channels_last;
      if (sizes) graph_->tensors[index].distribution = parse_distribution(token.substr(sizes_end + 1));
      return index;
    }

    TestTensor tensor{.role = is_constant ? TestTensor::Role::Constant : TestTensor::Role::Input,
                      .distribution = parse_distribution(token.substr(sizes_end + 1)),
                      .parameter = parameter.name,
                      .is_channels_last = is_channels_last};
    tensor.generate(*dtype, sizes.value());
    graph_->tensors.push_back(std::move(tensor));
    return graph_->tensors.size() - 1;
  }

  Distribution parse_distribution(std::string_view text) const {
    Distribution distribution{.seed = static_cast<unsigned>(graph_->tensors.size() + 1)};
    if (text.starts_with('@')) {
      const std::vector<std::string> limits = split_text(text.substr(1), ':');
      distribution.range = {std::stod(limits.at(0)), std::stod(limits.at(1))};
    } else if (text.starts_with('=')) {
      for (const std::string& value : split_text(text.substr(1), ',')) distribution.values.push_back(std::stod(value));
    }
    return distribution;
  }

  /// An absent `dtype` or `sizes` is that of the call's first tensor operand.
  int add_result(std::optional<DType> dtype, std::optional<Shape> sizes, const Parameter& parameter) {
    const auto get_first_operand = [&] { return graph_->tensors[first_operand_.value()].value; };
    graph_->tensors.push_back(
        {.role = TestTensor::Role::Result,
         .value = {dtype ? *dtype : get_first_operand().dtype, sizes ? *sizes : get_first_operand().sizes},
         .parameter = parameter.name});
    const int index = graph_->tensors.size() - 1;
    if (!is_scratch(parameter)) results_.push_back(index);
    return index;
  }

  std::vector<std::string> tokens_;
  std::size_t position_ = 0;  ///< The index of the next entry of `tokens_`.
  OperatorCase case_;
  TestGraph* graph_ = nullptr;  ///< The graph being parsed: that of `case_`, and then its reference.
  // The next three members hold indices into `graph_->tensors`.
  std::vector<int> results_;           ///< The results so far, except scratch tensors.
  std::vector<int> updated_operands_;  ///< The operands that a call both reads and writes.
  std::optional<int> first_operand_;   ///< The first tensor argument of the current call.
};

}  // namespace

void TestTensor::generate(DType dtype, Shape sizes) {
  value = {dtype, std::move(sizes)};
  if (role == Role::Result) return;
  const auto [min, max] = distribution.range.value_or(get_default_range(dtype));
  // Integer samples are rounded down, so the sampled interval extends to `max + 1` to make `max` a possible value.
  const double width = max - min + (is_integer(dtype) || dtype == DType::Bool ? 1 : 0);
  std::mt19937 generator(distribution.seed);
  const std::vector<double>& values = distribution.values;
  std::vector<char> bytes;
  for (std::uint64_t index = 0, count = get_element_count(value.sizes); index < count; ++index)
    append_element(bytes, dtype, values.empty() ? min + width * generator() * 0x1p-32 : values[index % values.size()]);
  value.data = Blob::from_vector(std::move(bytes));
}

TestArgument* TestCall::find_argument(std::string_view parameter) {
  const auto index = def->find_parameter_index(parameter);
  return index ? &arguments[*index] : nullptr;
}

int TestGraph::get_first_result_index() const {
  return std::ranges::find(tensors, TestTensor::Role::Result, &TestTensor::role) - tensors.begin();
}

Hash64 hash_outputs(const std::vector<Array>& outputs) {
  std::string bytes;
  for (const Array& output : outputs) bytes += output.data.as_string_view();
  return hash_bytes(bytes);
}

std::vector<std::string> list_case_files() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(kCaseDirectory)) names.push_back(entry.path().stem());
  std::ranges::sort(names);
  return names;
}

std::vector<OperatorCase> load_cases(const std::string& file_name) {
  const std::filesystem::path path = kCaseDirectory / (file_name + ".txt");
  std::map<int, std::string> texts_by_line;
  std::ifstream stream(path);
  int line_number = 0;
  for (std::string line; std::getline(stream, line);) {
    ++line_number;
    if (line.empty() || line.starts_with('#')) continue;
    const bool is_continuation = line.starts_with(' ') && !texts_by_line.empty();
    (is_continuation ? texts_by_line.rbegin()->second : texts_by_line[line_number]) += line;
  }
  std::vector<OperatorCase> cases;
  for (const auto& [first_line, text] : texts_by_line) {
    const std::string location = fmt::format("{}:{}: {}", path.string(), first_line, text.substr(0, text.find(' ')));
    try {
      cases.emplace_back(CaseParser(text).parse()).location = location;
    } catch (const std::exception& error) {
      throw_error("{}: malformed case: {}", location, error.what());
    }
  }
  return cases;
}

std::vector<OperatorCase> load_all_cases() {
  std::vector<OperatorCase> cases;
  for (const std::string& file_name : list_case_files()) cases.append_range(load_cases(file_name));
  return cases;
}

}  // namespace ptescope::ops
