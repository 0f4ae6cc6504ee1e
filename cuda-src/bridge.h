// All that Rust can call. cuzk-ffi/src/bridge.rs declares the same, with the plain types.
//
// Operations are queued on a stream and return at once, unless they say that they wait. Any failure
// is an exception, which cxx turns into a Result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "rust/cxx.h"

struct CUstream_st;
struct CUevent_st;

namespace cuzk {

enum class CudaErrorKind : uint8_t;
enum class Curve : uint8_t;
struct Accumulation;
struct BlockRegions;
struct ColumnRange;
struct DeviceInfo;
struct MsmLayout;
struct Region;
struct SetRegions;
struct WindowBatch;
struct WitnessRegions;

// The only exception that this code throws.
class Error : public std::runtime_error {
 public:
  Error(CudaErrorKind kind, const std::string& message);
};

// Each owner below frees its resource on its own device, and cannot be copied.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) { select(); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  // Makes the device current for the calling thread.
  void select() const;
  int device() const { return device_; }

 private:
  int device_;
};

class Stream : public OnDevice {
 public:
  // The blocks of an urgent stream start before any that other streams have waiting.
  Stream(int device, bool urgent);
  ~Stream();
  // Waits for the queued work without sleeping.
  void spin() const;
  CUstream_st* handle() const { return handle_; }

 private:
  CUstream_st* handle_ = nullptr;
};

class Event : public OnDevice {
 public:
  explicit Event(const Stream& stream);
  ~Event();
  // Waits until the stream has reached this event, and sleeps unless that is imminent.
  void wait() const;
  float milliseconds_since(const Event& earlier) const;

 private:
  CUevent_st* handle_ = nullptr;
};

class Memory : public OnDevice {
 public:
  Memory(int device, size_t bytes);
  ~Memory();
  size_t address() const { return reinterpret_cast<size_t>(data_); }

 private:
  void* data_ = nullptr;
};

class PinnedMemory : public OnDevice {
 public:
  PinnedMemory(int device, size_t bytes);
  ~PinnedMemory();
  rust::Slice<const uint8_t> bytes() const { return {data_, size_}; }
  rust::Slice<uint8_t> bytes_mut() { return {data_, size_}; }

 private:
  uint8_t* data_ = nullptr;
  size_t size_;
};

// launch/runtime.cu
CudaErrorKind take_error_kind();
int32_t device_count();
DeviceInfo device_info(int32_t device);
size_t free_memory(int32_t device);
void reserve_stacks(int32_t device, size_t bytes);
rust::String pci_address(int32_t device);
bool has_context(int32_t device);
void end_context(int32_t device);
std::unique_ptr<Stream> new_stream(int32_t device, bool urgent);
std::unique_ptr<Event> record_event(const Stream& stream);
std::unique_ptr<Memory> allocate(int32_t device, size_t bytes);
std::unique_ptr<PinnedMemory> allocate_pinned(int32_t device, size_t bytes);
void fill(const Stream& stream, Region region, uint8_t byte);
void copy_on_device(const Stream& stream, Region to, Region from);
// These two wait, so the host's bytes are free again when they return.
void upload(const Stream& stream, Region to, rust::Slice<const uint8_t> from);
void download(const Stream& stream, rust::Slice<uint8_t> to, Region from);

// launch/imitation.cu
void imitate_shared_memory(int32_t device, size_t bytes);

// launch/traffic.cu
void scramble(const Stream& stream, Region region);
void occupy(const Stream& stream, uint32_t multiprocessors, Region stop, Region memory);

// launch/rows.cu
void evaluate_rows(const Stream& stream, Region out, const BlockRegions& block,
                   const WitnessRegions& witness);
void evaluate_sum_of_rows(const Stream& stream, Region out, const BlockRegions& first,
                          const BlockRegions& second, const WitnessRegions& witness);

// launch/ntt.cu. The field is that of the curve's scalars, or else of BLS12-381's.
void ntt(const Stream& stream, Curve curve, Region data, Region roots, bool inverse);
void reorder(const Stream& stream, Curve curve, Region data, rust::Slice<const uint8_t> scale);
void interpolate(const Stream& stream, Region out, Region values, Region factor, Region roots,
                 bool coset);
void convolve_plainly(const Stream& stream, Region data, Region roots, bool coset);
void quotient(const Stream& stream, Region out, Region d, Region c, uint32_t log_n, Region roots,
              rust::Slice<const uint8_t> d_scale, rust::Slice<const uint8_t> c_scale);
void pointwise(const Stream& stream, Region out, Region left, Region right, bool add);

// launch/convolution.cu
size_t twiddle_matrices_bytes();
void write_twiddle_matrices(const Stream& stream, Region matrices, Region roots);
void convolve(const Stream& stream, Region vector, Region roots, Region matrices,
              uint32_t multiprocessors, bool differentiates);
void interpolate_by_matrices(const Stream& stream, Region vector, Region roots, Region matrices,
                             uint32_t multiprocessors, bool coset);

// launch/sparse.cu
void pack(const Stream& stream, Region index, Region values, Region count, Region in);
void add_packed(const Stream& stream, Region out, Region index, Region values);

// launch/recode.cu
void recode(const Stream& stream, const MsmLayout& layout, Region scratch, Region scalars,
            size_t first, size_t count, uint32_t reversed_bits);
void recode_nonzero(const Stream& stream, const MsmLayout& layout, Region scratch, Region scalars,
                    rust::Slice<const uint8_t> scale);
void recode_witness(const Stream& stream, const MsmLayout& layout, Region scratch,
                    const WitnessRegions& witness, const ColumnRange& columns, size_t bases,
                    uint32_t output);

// launch/msm.cu
void add_windows(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                 const WindowBatch& batch, const Accumulation& accumulation);
void add_patterns(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                  const ColumnRange& columns, Region ones, const Accumulation& accumulation);
void reduce_buckets(const Stream& stream, const MsmLayout& layout, Region scratch, Region out);
void gather_bases(const Stream& stream, Curve curve, Region out, Region bases,
                  const ColumnRange& columns, SetRegions wide);
void bit_sum(const Stream& stream, Curve curve, Region out, Region bases,
             const ColumnRange& columns, Region ones, Region block_sums);

// launch/key.cu
void decode_points(const Stream& stream, Curve curve, Region points, bool admits_identity,
                   Region first_bad);
void multiply_generator(const Stream& stream, Curve curve, Region out, Region scalars, Region table,
                        Region scratch);

// launch/g1_ntt.cu
void g1_ntt(const Stream& stream, Region points, Region factors, Region twiddles, Region scratch);

}  // namespace cuzk
