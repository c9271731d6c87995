#pragma once

#include <mutex>

#define VULKAN_HPP_NO_STRUCT_SETTERS
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VULKAN_HPP_NO_SMART_HANDLE
#include <vulkan/vulkan_raii.hpp>

#include "core/runtime/vulkan/gpu.h"
#include "core/support/error.h"

/// Vulkan instance creation and device selection. This header compiles slowly, so only this directory includes it.
namespace ptescope::runtime {

/// Runs `action` and converts Vulkan exceptions to an Error that includes `description`.
template <class Action>
auto call_vulkan(std::string_view description, const Action& action) try {
  return action();
} catch (const vk::DeviceLostError&) {
  throw_error("the Vulkan device was lost while trying to {}", description);
} catch (const vk::SystemError& error) {
  throw_error("Vulkan could not {}: {}", description, error.code().message());
}

/// Owns the Vulkan loader and instance, and stores the first validation layer message.
class VulkanDriver {
 public:
  /// `validate` enables the Vulkan validation layer. `workload` is passed to `update_recommended_environment_entry`.
  VulkanDriver(bool validate, Workload workload);

  /// `selector` is an index into `list_devices()`, or a case-insensitive substring of a device name. An empty
  /// `selector` selects the preferred device. Throws if no device matches.
  vk::raii::PhysicalDevice select_device(const std::string& selector) const;
  /// If a validation layer message is stored, clears it and throws it as an Error.
  void throw_if_validation_failed();

 private:
  /// Returns the devices that support Vulkan 1.1, in order of preference.
  std::vector<vk::raii::PhysicalDevice> list_devices() const;
  void create_debug_messenger();

  std::mutex mutex_;  ///< Guards `validation_message_`.
  std::string validation_message_;
  vk::raii::Context context_;
  vk::raii::Instance instance_ = nullptr;
  vk::raii::DebugUtilsMessengerEXT messenger_ = nullptr;
};

bool has_extension(const std::vector<vk::ExtensionProperties>& extensions, std::string_view name);
std::string get_device_name(const vk::raii::PhysicalDevice& device);
/// Returns the capabilities of `device` that code generation depends on, overridden as `emulation` specifies.
CodegenTarget query_target(const vk::raii::PhysicalDevice& device, DeviceEmulation emulation);

}  // namespace ptescope::runtime
