// A PJRT plug-in with the calls that go-xla makes, so that the tests run on XLA without a GPU. The
// buffers are ours, and jaxlib's XLA for the CPU compiles and runs the programs in another process.
// Every call ends before it returns, so there are no events, and nothing here shows speed.
#include <algorithm>
#include <deque>
#include <iterator>
#include <set>

#include "server.h"

struct PJRT_Error {
  std::string message;
};

struct PJRT_Client {
  std::deque<PJRT_Device> owned;
  std::vector<PJRT_Device*> devices;
};

struct PJRT_Executable {
  shim::Program program;
};

struct PJRT_LoadedExecutable {
  PJRT_Executable executable;
  PJRT_Device* device;  // null if each execution names one
};

namespace shim {
namespace {

std::set<int64_t> visible_ordinals(const PJRT_Client_Create_Args& a) {
  std::set<int64_t> all;
  for (int ordinal = count_devices(); ordinal-- > 0;) all.insert(ordinal);
  for (size_t i = 0; i < a.num_options; i++) {
    const PJRT_NamedValue& option = a.create_options[i];
    if (std::string_view(option.name, option.name_size) != "visible_devices") continue;
    if (kPlatform.name == "cpu") throw std::runtime_error("Unexpected option: visible_devices");
    std::set<int64_t> visible;
    std::copy_if(option.int64_array_value, option.int64_array_value + option.value_size,
                 std::inserter(visible, visible.end()), [&](int64_t n) { return all.count(n); });
    return visible;
  }
  return all;
}

void create_client(PJRT_Client_Create_Args& a) {
  std::set<int64_t> ordinals = visible_ordinals(a);
  if (ordinals.empty()) throw std::runtime_error("No visible GPU devices.");
  a.client = new PJRT_Client;
  for (int ordinal : ordinals) {
    int id = a.client->devices.size();
    a.client->owned.push_back(
        {id, ordinal, std::string(kPlatform.name) + ":" + std::to_string(id)});
    a.client->devices.push_back(&a.client->owned.back());
  }
}

void compile(PJRT_Client_Compile_Args& a) {
  Program program = Server::get().compile({a.program->code, a.program->code_size},
                                          {a.compile_options, a.compile_options_size});
  if (program.device_id >= static_cast<int64_t>(a.client->devices.size())) {
    throw std::runtime_error("No device has the id " + std::to_string(program.device_id));
  }
  PJRT_Device* device = program.device_id < 0 ? nullptr : a.client->devices[program.device_id];
  a.executable = new PJRT_LoadedExecutable{{program}, device};
}

void execute(PJRT_LoadedExecutable_Execute_Args& a) {
  PJRT_Device* device = a.execute_device != nullptr ? a.execute_device : a.executable->device;
  std::vector<PJRT_Buffer*> arguments(a.num_args);
  for (size_t i = 0; i < a.num_args; i++) {
    arguments[i] = a.argument_lists[0][i];
    if (arguments[i]->device != device) {
      throw std::runtime_error(
          "Argument " + std::to_string(i) + " is on the device " + arguments[i]->device->name +
          " of its client, but the program is on " + device->name + " of its own");
    }
  }
  auto outputs = Server::get().execute(a.executable->executable.program, device, arguments);
  for (size_t i = 0; i < outputs.size(); i++) a.output_lists[0][i] = outputs[i].release();
}

void copy_to_device(PJRT_Buffer_CopyToDevice_Args& a) {
  a.dst_buffer = new PJRT_Buffer(a.dst_device, a.buffer->type, a.buffer->dims);
  std::copy_n(static_cast<char*>(a.buffer->contents()), a.buffer->bytes,
              static_cast<char*>(a.dst_buffer->contents()));
}

template <typename T, typename Sequence>
void expose(const Sequence& sequence, const T*& data, size_t& size) {
  data = sequence.data();
  size = sequence.size();
}

// Defines a call as statements on its arguments, a. An exception becomes the call's error.
#define CALL(name, ...)                                           \
  api.PJRT_##name = [](PJRT_##name##_Args* args) -> PJRT_Error* { \
    [[maybe_unused]] auto& a = *args;                             \
    try {                                                         \
      __VA_ARGS__;                                                \
      return nullptr;                                             \
    } catch (const std::exception& error) {                       \
      return new PJRT_Error{error.what()};                        \
    }                                                             \
  }

PJRT_Api make_api() {
  PJRT_Api api{};
  api.struct_size = PJRT_Api_STRUCT_SIZE;
  api.pjrt_api_version.major_version = PJRT_API_MAJOR;
  api.pjrt_api_version.minor_version = PJRT_API_MINOR;

  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* a) { delete a->error; };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* a) {
    expose(a->error->message, a->message, a->message_size);
  };
  CALL(Error_GetCode, a.code = PJRT_Error_Code_INTERNAL);

  CALL(Plugin_Initialize, );
  CALL(Plugin_Attributes, a.num_attributes = 0);
  CALL(Event_Await, );
  CALL(Event_Destroy, );

  CALL(Client_Create, create_client(a));
  CALL(Client_Destroy, delete a.client);
  CALL(Client_PlatformName, expose(kPlatform.name, a.platform_name, a.platform_name_size));
  CALL(Client_PlatformVersion,
       expose(std::string_view("shim"), a.platform_version, a.platform_version_size));
  CALL(Client_ProcessIndex, a.process_index = 0);
  CALL(Client_Devices, expose(a.client->devices, a.devices, a.num_devices));
  CALL(Client_AddressableDevices,
       expose(a.client->devices, a.addressable_devices, a.num_addressable_devices));
  CALL(Client_DefaultDeviceAssignment,
       std::iota(a.default_assignment, a.default_assignment + a.default_assignment_size, 0));

  CALL(Device_IsAddressable, a.is_addressable = true);
  CALL(Device_LocalHardwareId, a.local_hardware_id = a.device->ordinal);
  CALL(Device_GetDescription,
       a.device_description = reinterpret_cast<PJRT_DeviceDescription*>(a.device));
  CALL(DeviceDescription_ProcessIndex, a.process_index = 0);
  CALL(DeviceDescription_DebugString,
       expose(reinterpret_cast<PJRT_Device*>(a.device_description)->name, a.debug_string,
              a.debug_string_size));

  CALL(Client_BufferFromHostBuffer,
       a.buffer = new PJRT_Buffer(a.device, a.type, {a.dims, a.dims + a.num_dims});
       a.buffer->upload(a.data));
  CALL(Client_CreateViewOfDeviceBuffer,
       a.buffer = new PJRT_Buffer(a.device, a.element_type, {a.dims, a.dims + a.num_dims},
                                  a.device_buffer_ptr));
  CALL(Buffer_Destroy, delete a.buffer);
  CALL(Buffer_Device, a.device = a.buffer->device);
  CALL(Buffer_Dimensions, expose(a.buffer->dims, a.dims, a.num_dims));
  CALL(Buffer_ElementType, a.type = a.buffer->type);
  CALL(Buffer_UnsafePointer, a.buffer_pointer = reinterpret_cast<uintptr_t>(a.buffer->address));
  CALL(Buffer_ToHostBuffer, if (a.dst == nullptr) a.dst_size = a.src->bytes;
       else a.src->download(a.dst));
  CALL(Buffer_CopyToDevice, copy_to_device(a));
  CALL(Buffer_Bitcast, throw std::runtime_error("the shim lacks PJRT_Buffer_Bitcast"));

  CALL(Client_Compile, compile(a));
  CALL(LoadedExecutable_Destroy, delete a.executable);
  CALL(LoadedExecutable_Execute, execute(a));
  CALL(LoadedExecutable_GetExecutable,
       a.executable = new PJRT_Executable(a.loaded_executable->executable));
  CALL(Executable_Destroy, delete a.executable);
  CALL(Executable_Name,
       expose(std::string_view("main"), a.executable_name, a.executable_name_size));
  CALL(Executable_NumOutputs, a.num_outputs = a.executable->program.outputs);
  CALL(Executable_GetCompiledMemoryStats, );
  return api;
}

}  // namespace
}  // namespace shim

extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api api = shim::make_api();
  return &api;
}
