// Devices, streams, events and memory.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <chrono>
#include <cstring>
#include <utility>

#include "launch/launch.cuh"

namespace cuzk {

// The kind of the exception that this thread last threw. cxx carries only its text.
static thread_local CudaErrorKind last_kind = CudaErrorKind::WrongCall;

Error::Error(CudaErrorKind kind, const std::string& message) : std::runtime_error(message) {
  last_kind = kind;
}

CudaErrorKind take_error_kind() { return std::exchange(last_kind, CudaErrorKind::WrongCall); }

static CudaErrorKind kind_of(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation:
      return CudaErrorKind::OutOfMemory;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorInvalidResourceHandle:
    case cudaErrorLaunchOutOfResources:
      return CudaErrorKind::WrongCall;
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return CudaErrorKind::DriverMismatch;
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorDevicesUnavailable:
    case cudaErrorInitializationError:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return CudaErrorKind::Unavailable;
    default:
      return CudaErrorKind::Poisoned;
  }
}

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  // Clears an error that does not poison the context, lest a later launch report it again.
  cudaGetLastError();
  throw Error(kind_of(status), std::string(what) + ": " + cudaGetErrorString(status));
}

size_t device_attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "reading the device's properties");
  return value;
}

void allow_all_shared_memory(const Stream& stream, const void* kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "reading a kernel's size");
  const size_t all = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device());
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             all - attributes.sharedSizeBytes),
        "asking for shared memory");
}

void OnDevice::select() const { check(cudaSetDevice(device_), "selecting the device"); }

Stream::Stream(int device, bool urgent) : OnDevice(device) {
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "reading the stream priorities");
  check(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking, urgent ? highest : lowest),
        "creating a stream");
}

// Destructors cannot report errors, and a poisoned context fails every later call anyway.
Stream::~Stream() {
  cudaSetDevice(device());
  cudaStreamDestroy(handle_);
}

void Stream::spin() const {
  select();
  check(cudaStreamSynchronize(handle_), "waiting for the device");
}

Event::Event(const Stream& stream) : OnDevice(stream.device()) {
  check(cudaEventCreateWithFlags(&handle_, cudaEventBlockingSync), "creating an event");
  const cudaError_t status = cudaEventRecord(handle_, stream.handle());
  if (status != cudaSuccess) cudaEventDestroy(handle_);
  check(status, "recording an event");
}

Event::~Event() {
  cudaSetDevice(device());
  cudaEventDestroy(handle_);
}

void Event::wait() const {
  select();
  // An idle stream reaches an event within microseconds, and waking from a sleep takes far longer.
  const auto sleeps_from = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (cudaEventQuery(handle_) == cudaErrorNotReady &&
         std::chrono::steady_clock::now() < sleeps_from) {
  }
  // No later launch must take "not ready" for its own failure. A real one is reported again here.
  cudaGetLastError();
  check(cudaEventSynchronize(handle_), "waiting for the device");
}

float Event::milliseconds_since(const Event& earlier) const {
  select();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.handle_, handle_), "reading an event");
  return milliseconds;
}

Memory::Memory(int device, size_t bytes) : OnDevice(device) {
  check(cudaMalloc(&data_, bytes), "allocating device memory");
}

// cudaFree waits for the device, so queued kernels never see their memory go.
Memory::~Memory() {
  cudaSetDevice(device());
  cudaFree(data_);
}

PinnedMemory::PinnedMemory(int device, size_t bytes) : OnDevice(device), size_(bytes) {
  require(bytes > 0, "a pinned buffer cannot be empty");
  // Mapped by us, so that the pages are faulted in outside the driver's lock, and in parallel.
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) check(cudaErrorMemoryAllocation, "mapping host memory");
  madvise(pages, bytes, MADV_HUGEPAGE);
  std::memset(pages, 0, bytes);
  const cudaError_t status = cudaHostRegister(pages, bytes, cudaHostRegisterPortable);
  if (status != cudaSuccess) munmap(pages, bytes);
  // The system's limit on locked memory is reported as a failed call of the operating system.
  check(status == cudaErrorOperatingSystem ? cudaErrorMemoryAllocation : status,
        "pinning host memory");
  data_ = static_cast<uint8_t*>(pages);
}

PinnedMemory::~PinnedMemory() {
  cudaSetDevice(device());
  cudaHostUnregister(data_);
  munmap(data_, size_);
}

int32_t device_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for devices");
  return count;
}

static __global__ void probe_kernel() {}

DeviceInfo device_info(int32_t device) {
  const OnDevice current(device);
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, device), "reading the device's properties");
  DeviceInfo info{};
  info.name = rust::String::lossy(properties.name);
  info.architecture = 10 * properties.major + properties.minor;
  info.multiprocessors = properties.multiProcessorCount;
  info.resident_threads = properties.maxThreadsPerMultiProcessor;
  info.shared_bytes = properties.sharedMemPerBlockOptin;
  info.kilohertz = device_attribute(cudaDevAttrClockRate, device);
  // The memory's bus carries two bits a cycle on each line.
  info.memory_bytes_per_second =
      2e3 * device_attribute(cudaDevAttrMemoryClockRate, device) * properties.memoryBusWidth / 8;
  check(cudaDriverGetVersion(&info.driver), "reading the driver's version");
  check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "reading the free memory");
  cudaFuncAttributes attributes;
  info.supported = cudaFuncGetAttributes(&attributes, probe_kernel) == cudaSuccess;
  cudaGetLastError();
  return info;
}

size_t free_memory(int32_t device) {
  const OnDevice current(device);
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the free memory");
  return free;
}

void reserve_stacks(int32_t device, size_t bytes) {
  const OnDevice current(device);
  size_t present = 0;
  check(cudaDeviceGetLimit(&present, cudaLimitStackSize), "reading the size of the stacks");
  if (present < bytes) check(cudaDeviceSetLimit(cudaLimitStackSize, bytes), "reserving the stacks");
}

rust::String pci_address(int32_t device) {
  char address[32];
  check(cudaDeviceGetPCIBusId(address, sizeof(address), device), "reading the PCI address");
  return address;
}

// Only the driver's own interface can say this without creating the context. The runtime has loaded
// that library if it has found a device.
bool has_context(int32_t device) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return true;
  const auto get_device = reinterpret_cast<decltype(&cuDeviceGet)>(dlsym(driver, "cuDeviceGet"));
  const auto get_state = reinterpret_cast<decltype(&cuDevicePrimaryCtxGetState)>(
      dlsym(driver, "cuDevicePrimaryCtxGetState"));
  CUdevice handle = 0;
  unsigned flags = 0;
  int is_active = 1;
  if (get_device(&handle, device) == CUDA_SUCCESS) get_state(handle, &flags, &is_active);
  dlclose(driver);
  return is_active != 0;
}

// This touches nothing but this process's own context.
void end_context(int32_t device) {
  const OnDevice current(device);
  check(cudaDeviceReset(), "ending the context");
}

std::unique_ptr<Stream> new_stream(int32_t device, bool urgent) {
  return std::make_unique<Stream>(device, urgent);
}

std::unique_ptr<Event> record_event(const Stream& stream) {
  return std::make_unique<Event>(stream);
}

std::unique_ptr<Memory> allocate(int32_t device, size_t bytes) {
  return std::make_unique<Memory>(device, bytes);
}

std::unique_ptr<PinnedMemory> allocate_pinned(int32_t device, size_t bytes) {
  return std::make_unique<PinnedMemory>(device, bytes);
}

void fill(const Stream& stream, Region region, uint8_t byte) {
  if (region.bytes == 0) return;
  stream.select();
  check(cudaMemsetAsync(as<uint8_t>(region), byte, region.bytes, stream.handle()),
        "filling device memory");
}

void copy_on_device(const Stream& stream, Region to, Region from) {
  if (from.bytes == 0) return;
  stream.select();
  check(cudaMemcpyAsync(as<uint8_t>(to, from.bytes), as<uint8_t>(from), from.bytes,
                        cudaMemcpyDeviceToDevice, stream.handle()),
        "copying on the device");
}

static void copy(const Stream& stream, void* to, const void* from, size_t bytes,
                 cudaMemcpyKind direction) {
  // A copy with pageable memory spins until the stream is idle; an event sleeps instead.
  Event(stream).wait();
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, direction, stream.handle()), "copying");
  constexpr size_t kWorthSleeping = size_t{1} << 26;
  if (bytes >= kWorthSleeping) Event(stream).wait();
  stream.spin();
}

void upload(const Stream& stream, Region to, rust::Slice<const uint8_t> from) {
  copy(stream, as<uint8_t>(to, from.size()), from.data(), from.size(), cudaMemcpyHostToDevice);
}

void download(const Stream& stream, rust::Slice<uint8_t> to, Region from) {
  copy(stream, to.data(), as<uint8_t>(from, to.size()), to.size(), cudaMemcpyDeviceToHost);
}

}  // namespace cuzk
