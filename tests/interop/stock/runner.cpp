// Runs calls on the stock ExecuTorch runtime: runner PROGRAM shared|separate|isolated < calls > outputs
// Prints the name of each registered kernel, one per line: runner --list-kernels
// Runs each method of many programs on generated inputs: runner --try-programs < programs > results (see
// `try_programs`)
//
// A call is a method name, a tensor count and the tensors. A result is a tensor count and the tensors.
// A tensor is its dtype, rank, sizes and byte count as space-separated decimal integers, one space, and the raw bytes.
// A scalar output is written as a tensor of rank 0.
//
// `shared` and `separate` say whether methods share their arenas; the first call that fails ends the run. With
// `isolated`, each call runs in a process of its own, and a failed call does not end the run. The result of a failed
// call is then -1, the length of its log, a space and the log.
#include <cstdlib>
#include <functional>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;
using executorch::runtime::Program;

TensorPtr read_tensor() {
  int dtype = 0;
  // `count` holds the rank, and then the byte count.
  std::size_t count = 0;
  std::cin >> dtype >> count;
  std::vector<int> sizes(count);
  for (int& size : sizes) std::cin >> size;
  std::cin >> count;
  std::vector<std::uint8_t> bytes(count);
  std::cin.ignore().read(reinterpret_cast<char*>(bytes.data()), bytes.size());
  return executorch::extension::make_tensor_ptr(std::move(sizes), std::move(bytes), ScalarType(dtype));
}

void write_array(std::ostream& stream, ScalarType dtype, executorch::aten::ArrayRef<int> sizes, const void* data,
                 std::size_t size_bytes) {
  stream << int(dtype) << ' ' << sizes.size() << ' ';
  for (const int size : sizes) stream << size << ' ';
  stream << size_bytes << ' ';
  stream.write(static_cast<const char*>(data), size_bytes);
}

void write_output(std::ostream& stream, const EValue& output) {
  const auto write_scalar = [&](ScalarType dtype, auto value) {
    write_array(stream, dtype, {}, &value, sizeof(value));
  };
  if (output.isInt()) return write_scalar(ScalarType::Long, output.toInt());
  if (output.isDouble()) return write_scalar(ScalarType::Double, output.toDouble());
  if (output.isBool()) return write_scalar(ScalarType::Bool, output.toBool());
  const Tensor& tensor = output.toTensor();
  write_array(stream, tensor.scalar_type(), tensor.sizes(), tensor.const_data_ptr(), tensor.nbytes());
}

/// Executes `method` and writes its outputs to stdout. On failure, writes the error code to stderr and returns false.
bool run_call(Module& module, const std::string& method, const std::vector<EValue>& inputs) {
  const auto outputs = module.execute(method, inputs);
  if (!outputs.ok()) {
    std::cerr << "error code " << int(outputs.error());
    return false;
  }
  std::ostringstream result;
  result << outputs->size() << ' ';
  for (const EValue& output : *outputs) write_output(result, output);
  std::cout << result.str() << std::flush;
  return true;
}

/// Runs `action` in a child process, whose stderr output becomes `log`. Returns whether `action` returned true.
bool run_in_child(const std::function<bool()>& action, unsigned timeout_seconds, std::string& log) {
  int log_pipe[2];
  const pid_t child = pipe(log_pipe) == 0 ? fork() : -1;
  if (child < 0) std::abort();
  if (child == 0) {
    dup2(log_pipe[1], STDERR_FILENO);
    alarm(timeout_seconds);
    _exit(action() ? 0 : 1);
  }
  close(log_pipe[1]);
  char buffer[4096];
  for (ssize_t length = 0; (length = read(log_pipe[0], buffer, sizeof(buffer))) > 0;) log.append(buffer, length);
  close(log_pipe[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) log += "terminated by signal " + std::to_string(WTERMSIG(status));
  return status == 0;
}

/// Runs the call in a child process. If the call fails, writes the child's stderr output as the result.
void run_isolated_call(Module& module, const std::string& method, const std::vector<EValue>& inputs) {
  std::string log;
  if (!run_in_child([&] { return run_call(module, method, inputs); }, /*timeout_seconds=*/60, log))
    std::cout << "-1 " << log.size() << ' ' << log << std::flush;
}

/// Returns zeroed memory that is never freed, with the padding that XNNPACK may read.
std::uint8_t* allocate_padded(std::size_t size_bytes) {
  return static_cast<std::uint8_t*>(std::calloc(size_bytes + 64, 1));
}

/// Sets each tensor input at its declared sizes, and each other input to its traced value. Every integer or bool
/// element is `integer_input`.
bool set_generated_inputs(executorch::runtime::Method& method, int integer_input) {
  std::vector<EValue> inputs(method.inputs_size());
  // No other function returns the traced values.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  if (method.get_inputs(inputs.data(), inputs.size()) != Error::Ok) return false;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].isTensor()) {
      const Tensor& declared = inputs[index].toTensor();
      std::uint8_t* data = allocate_padded(declared.nbytes());
      const bool is_integer = executorch::runtime::isIntegralType(declared.scalar_type(), /*includeBool=*/true);
      // Bytes from 0x3c to 0x3f form a small positive number of any floating-point dtype.
      for (std::size_t offset = 0; offset < declared.nbytes(); ++offset)
        data[offset] = !is_integer                             ? 0x3c + offset * offset % 7 % 4
                       : offset % declared.element_size() == 0 ? integer_input
                                                               : 0;
      auto* copy = new executorch::aten::TensorImpl(*declared.unsafeGetTensorImpl());
      copy->set_data(data);
      inputs[index] = Tensor(copy);
    }
    if (method.set_input(inputs[index], index) != Error::Ok) return false;
  }
  return true;
}

/// Loads and executes a method, as a host does that supplies the unplanned outputs and buffers. Appends the elements of
/// its outputs to `output_bytes`.
bool try_method(const Program& program, const char* name, int integer_input, std::string& output_bytes) {
  using namespace executorch::runtime;
  const Result<MethodMeta> meta = program.method_meta(name);
  if (!meta.ok()) return false;
  std::vector<Span<std::uint8_t>> arenas;
  for (std::size_t index = 0; index < meta->num_memory_planned_buffers(); ++index) {
    const std::size_t size_bytes = meta->memory_planned_buffer_size(index).get();
    arenas.emplace_back(allocate_padded(size_bytes), size_bytes);
  }
  executorch::extension::MallocMemoryAllocator allocator;
  HierarchicalAllocator planned_memory({arenas.data(), arenas.size()});
  MemoryManager memory(&allocator, &planned_memory);
  Result<Method> method = program.load_method(name, &memory);
  if (!method.ok() || !set_generated_inputs(*method, integer_input)) return false;
  const auto supply_memory = [](const Tensor& tensor) {
    if (!tensor.const_data_ptr()) tensor.unsafeGetTensorImpl()->set_data(allocate_padded(tensor.nbytes()));
  };
  for (std::size_t index = 0; index < meta->num_attributes(); ++index)
    supply_memory(method->get_attribute(meta->attribute_tensor_meta(index)->name()).get());
  for (std::size_t index = 0; index < method->outputs_size(); ++index) {
    if (method->get_output(index).isTensor()) supply_memory(method->get_output(index).toTensor());
  }
  if (method->execute() != Error::Ok) return false;
  for (std::size_t index = 0; index < method->outputs_size(); ++index) {
    if (!method->get_output(index).isTensor()) continue;
    const Tensor& output = method->get_output(index).toTensor();
    output_bytes.append(static_cast<const char*>(output.const_data_ptr()), output.nbytes());
  }
  return true;
}

/// Runs each program on stdin in a child process. A program is the value of its integer inputs, its byte count, one
/// space and its bytes. Its result is 0 or 1 for whether it failed, the length of its log, one space and the log. After
/// a success, the log ends with a space and a hash of the outputs.
void try_programs() {
  int integer_input = 0;
  for (std::size_t size_bytes = 0; std::cin >> integer_input >> size_bytes;) {
    std::vector<char> bytes(size_bytes);
    std::cin.ignore().read(bytes.data(), size_bytes);
    const auto try_program = [&] {
      // A child that corrupts its memory must not disturb the streams that it shares with this process.
      close(STDIN_FILENO);
      dup2(STDERR_FILENO, STDOUT_FILENO);
      executorch::extension::BufferDataLoader loader(bytes.data(), bytes.size());
      const auto program = Program::load(&loader, Program::Verification::InternalConsistency);
      if (!program.ok()) return false;
      std::string output_bytes;
      for (std::size_t index = 0; index < program->num_methods(); ++index) {
        const auto name = program->get_method_name(index);
        if (!name.ok() || !try_method(*program, *name, integer_input, output_bytes)) return false;
      }
      std::cerr << ' ' << std::hash<std::string>()(output_bytes);
      return true;
    };
    std::string log;
    const bool has_failed = !run_in_child(try_program, /*timeout_seconds=*/20, log);
    std::cout << has_failed << ' ' << log.size() << ' ' << log << std::flush;
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count == 2 && std::string(arguments[1]) == "--list-kernels") {
    for (const auto& kernel : executorch::runtime::get_registered_kernels()) std::cout << kernel.name_ << '\n';
    return 0;
  }
  const rlimit no_core_dumps{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dumps);
  if (count == 2 && std::string(arguments[1]) == "--try-programs") {
    try_programs();
    return 0;
  }
  if (count != 3) return 2;  // Usage error.
  const std::string mode = arguments[2];
  Module module(arguments[1], Module::LoadMode::File, /*event_tracer=*/nullptr, /*memory_allocator=*/nullptr,
                /*temp_allocator=*/nullptr, /*share_memory_arenas=*/mode == "shared");
  if (module.load() != Error::Ok) return 1;
  // From here on, `count` is the number of input tensors of the current call.
  for (std::string method; std::cin >> method >> count;) {
    std::vector<TensorPtr> tensors;
    std::vector<EValue> inputs;
    while (count-- > 0) inputs.emplace_back(*tensors.emplace_back(read_tensor()));
    if (mode == "isolated") {
      run_isolated_call(module, method, inputs);
    } else if (!run_call(module, method, inputs)) {
      return 1;
    }
  }
}
