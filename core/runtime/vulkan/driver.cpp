#include "core/runtime/vulkan/driver.h"

#include <algorithm>

namespace ptescope::runtime {

bool has_extension(const std::vector<vk::ExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const auto& extension) { return extension.extensionName.data() == name; });
}

VulkanDriver::VulkanDriver(bool validate, Workload workload) try {
  update_recommended_environment_entry(workload);
  const vk::ApplicationInfo application_info("ptescope", 1, nullptr, 0, VK_API_VERSION_1_1);
  vk::InstanceCreateInfo instance_info({}, &application_info);
  std::vector<const char*> extensions;
  if (has_extension(context_.enumerateInstanceExtensionProperties(), VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    instance_info.flags = vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR;
  }
  const char* const validation_layer_name = "VK_LAYER_KHRONOS_validation";
  const auto sync_validation = vk::ValidationFeatureEnableEXT::eSynchronizationValidation;
  const vk::ValidationFeaturesEXT validation_features(1, &sync_validation);
  if (validate) {
    extensions.insert(extensions.end(), {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME});
    instance_info.pNext = &validation_features;
    instance_info.enabledLayerCount = 1;
    instance_info.ppEnabledLayerNames = &validation_layer_name;
  }
  instance_info.enabledExtensionCount = extensions.size();
  instance_info.ppEnabledExtensionNames = extensions.data();
  instance_ = context_.createInstance(instance_info);
  if (validate) create_debug_messenger();
} catch (const vk::LayerNotPresentError&) {
  throw_error("the Vulkan validation layers are not installed; Debian has them in vulkan-validationlayers");
} catch (const std::runtime_error& error) {
  throw_error("there is no Vulkan driver ({}); Debian's mesa-vulkan-drivers package provides a software driver",
              error.what());
}

std::vector<vk::raii::PhysicalDevice> VulkanDriver::list_devices() const {
  auto devices = call_vulkan("list its devices", [&] { return instance_.enumeratePhysicalDevices(); });
  std::erase_if(devices, [](const auto& device) { return device.getProperties().apiVersion < VK_API_VERSION_1_1; });
  std::ranges::stable_sort(devices, {}, [](const auto& device) {
    using enum vk::PhysicalDeviceType;
    constexpr std::array kPreferenceOrder{eDiscreteGpu, eIntegratedGpu, eVirtualGpu, eOther, eCpu};
    return std::ranges::find(kPreferenceOrder, device.getProperties().deviceType) - kPreferenceOrder.begin();
  });
  return devices;
}

void VulkanDriver::throw_if_validation_failed() {
  const std::lock_guard lock(mutex_);
  if (!validation_message_.empty())
    throw_error("the Vulkan validation layers report: {}", std::exchange(validation_message_, ""));
}

void VulkanDriver::create_debug_messenger() {
  using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
  const auto on_message = [](auto, auto, const auto* message, void* self) -> VkBool32 {
    VulkanDriver& driver = *static_cast<VulkanDriver*>(self);
    const std::lock_guard lock(driver.mutex_);
    if (driver.validation_message_.empty()) driver.validation_message_ = message->pMessage;
    return VK_FALSE;
  };
  vk::DebugUtilsMessengerCreateInfoEXT info({}, Severity::eWarning | Severity::eError,
                                            vk::DebugUtilsMessageTypeFlagBitsEXT::eValidation);
  info.pfnUserCallback = on_message;
  info.pUserData = this;
  messenger_ = instance_.createDebugUtilsMessengerEXT(info);
}

std::string get_device_name(const vk::raii::PhysicalDevice& device) { return device.getProperties().deviceName.data(); }

vk::raii::PhysicalDevice VulkanDriver::select_device(const std::string& selector) const {
  std::vector<vk::raii::PhysicalDevice> devices = this->list_devices();
  if (devices.empty())
    throw_error("there is no Vulkan 1.1 device; Debian's mesa-vulkan-drivers package provides a software driver");
  const auto equals_ignore_case = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  const bool is_index = std::ranges::all_of(selector, [](unsigned char character) { return std::isdigit(character); });
  std::vector<std::string> device_labels;
  for (auto& device : devices) {
    const std::string name = get_device_name(device);
    const bool is_match = is_index ? selector == std::to_string(device_labels.size())
                                   : !std::ranges::search(name, selector, equals_ignore_case).empty();
    if (selector.empty() || is_match) return std::move(device);
    device_labels.push_back(fmt::format("{}: {}", device_labels.size(), name));
  }
  throw_error("no Vulkan device matches \"{}\"; available devices: {}", selector, fmt::join(device_labels, ", "));
}

CodegenTarget query_target(const vk::raii::PhysicalDevice& device, DeviceEmulation emulation) {
  const auto property_chain =
      device.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceSubgroupProperties>();
  const auto& properties = property_chain.get<vk::PhysicalDeviceProperties2>().properties;
  const auto& subgroup_properties = property_chain.get<vk::PhysicalDeviceSubgroupProperties>();
  const auto required_features = vk::SubgroupFeatureFlagBits::eArithmetic | vk::SubgroupFeatureFlagBits::eVote |
                                 vk::SubgroupFeatureFlagBits::eShuffle;
  const vk::PhysicalDeviceFeatures features = device.getFeatures();
  CodegenTarget target{
      .is_cpu = properties.deviceType == vk::PhysicalDeviceType::eCpu,
      .has_int64 = features.shaderInt64 == VK_TRUE,
      .has_float64 = features.shaderFloat64 == VK_TRUE,
      .subgroup_size = (subgroup_properties.supportedOperations & required_features) == required_features
                           ? static_cast<int>(subgroup_properties.subgroupSize)
                           : 1,
      .max_texel_count = properties.limits.maxTexelBufferElements};
  // Before Mesa 26, llvmpipe silently ends every loop once a shader invocation has run 65535 iterations.
  if (properties.vendorID == VK_VENDOR_ID_MESA && VK_VERSION_MAJOR(properties.driverVersion) < 26)
    target.max_loop_iterations = 65535;
  if (emulation != DeviceEmulation::None) target.is_cpu = false;
  if (emulation == DeviceEmulation::MinimalGpu) {
    target.has_int64 = target.has_float64 = false;
    target.subgroup_size = 1;
  }
  return target;
}

}  // namespace ptescope::runtime
