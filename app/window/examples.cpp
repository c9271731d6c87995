#include "app/window/examples.h"

#include <QResource>
#include <QTemporaryDir>
#include <array>

#include "core/support/error.h"
#include "core/support/files.h"
#include "views/widgets/dialogs.h"

namespace ptescope::app {
namespace {

/// Returns the process-wide directory for extracted examples. It is nullopt until `extract_example` creates it.
std::optional<QTemporaryDir>& get_example_directory() {
  static std::optional<QTemporaryDir> directory;
  return directory;
}

}  // namespace

std::span<const Example> get_examples() {
  static constexpr std::array<Example, 3> kExamples{{
      {"opticks.pte", "A small decoder",
       "Trained on Newton's Opticks, with a KV cache and the exporter's own memory plan."},
      {"opticks-xnnpack.pte", "With delegates",
       "The same decoder, quantized, with its matrix multiplications delegated to XNNPACK."},
      {"opticks-paged.pte", "With a paged cache", "Entry points for prefill and decode that share one paged KV cache."},
  }};
  return kExamples;
}

std::filesystem::path extract_example(const Example& example) {
  auto& temporary_directory = get_example_directory();
  if (!temporary_directory) temporary_directory.emplace(QDir::temp().filePath("ptescope-examples-XXXXXX"));
  if (!temporary_directory->isValid())
    throw_error("cannot create a temporary directory for the example: {}",
                temporary_directory->errorString().toStdString());
  const std::filesystem::path directory = views::to_path(temporary_directory->path());
  views::register_temporary_directory(directory);
  for (const char* file_name : {example.file_name, "tokenizer.json"}) {
    if (exists(directory / file_name)) continue;
    const QByteArray bytes = QResource(QString(":/examples/") + file_name).uncompressedData();
    write_file(directory / file_name, std::string_view(bytes.constData(), bytes.size()));
  }
  return directory / example.file_name;
}

bool is_example_path(const std::filesystem::path& path) {
  return get_example_directory() && path.parent_path() == views::to_path(get_example_directory()->path());
}

}  // namespace ptescope::app
