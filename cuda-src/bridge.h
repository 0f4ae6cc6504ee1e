// All that Rust can call. cuzk-ffi/src/bridge.rs declares the same, with the plain types.
//
// Operations are queued on a stream and return at once, unless they say that they wait. Any failure
// is an exception, which cxx turns into a Result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "rust/cxx.h"

struct CUstream_st;
struct CUevent_st;

namespace cuzk {

enum class Curve : uint8_t;
struct Bases;
struct BlockSpans;
struct DeviceInfo;
struct MsmPlan;
struct MsmSize;
struct MsmStep;
struct PatternStep;
struct Region;
struct SetSpans;
struct WitnessSpans;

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
  unsigned multiprocessors() const { return multiprocessors_; }
  // The most shared memory that one block can have.
  size_t shared_bytes() const { return shared_bytes_; }

 private:
  CUstream_st* handle_ = nullptr;
  unsigned multiprocessors_ = 0;
  size_t shared_bytes_ = 0;
};

class Event : public OnDevice {
 public:
  explicit Event(const Stream& stream);
  ~Event();
  // Sleeps until the stream has reached this event.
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
int32_t device_count();
DeviceInfo device_info(int32_t device);
std::unique_ptr<Stream> new_stream(int32_t device, bool urgent);
std::unique_ptr<Event> record_event(const Stream& stream);
std::unique_ptr<Memory> allocate(int32_t device, size_t bytes);
std::unique_ptr<PinnedMemory> allocate_pinned(int32_t device, size_t bytes);
void fill(const Stream& stream, Region region, uint8_t byte);
// These two wait, so the host's bytes are free again when they return.
void upload(const Stream& stream, Region to, rust::Slice<const uint8_t> from);
void download(const Stream& stream, rust::Slice<uint8_t> to, Region from);

// launch/rows.cu
void evaluate_rows(const Stream& stream, Region out, const BlockSpans& block,
                   const WitnessSpans& witness);
void find_wide_bases(const Stream& stream, Region out, SetSpans wide, SetSpans density);

// launch/ntt.cu. The field is that of the curve's scalars.
void ntt(const Stream& stream, Curve curve, Region data, Region roots, bool inverse);
void reorder(const Stream& stream, Curve curve, Region data, rust::Slice<const uint8_t> scale);
void quotient(const Stream& stream, Region a, Region b, Region spare, Region roots,
              rust::Slice<const uint8_t> d_scale, rust::Slice<const uint8_t> c_scale);

// launch/msm.cu
MsmPlan plan_msm(const Stream& stream, const MsmSize& size);
void msm_step(const Stream& stream, const MsmSize& size, const MsmStep& step, Region scratch);
void pattern_step(const Stream& stream, const MsmSize& size, const PatternStep& step,
                  Region scratch);
void msm_finish(const Stream& stream, const MsmSize& size, Region out, Region scratch);
void gather_bases(const Stream& stream, Curve curve, Region out, Bases bases, Region listed);
void bit_sum(const Stream& stream, Curve curve, Region out, Bases bases, Region ones,
             SetSpans density, Region scratch);

// launch/key.cu
void decode_points(const Stream& stream, Curve curve, Region points, Region first_bad);
void multiply_generator(const Stream& stream, Curve curve, Region out, Region scalars, Region table,
                        Region scratch);

}  // namespace cuzk
