#include "client/copy.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "client/parallel.hpp"
#include "protocol/geometry.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tstore::detail {
namespace {

using protocol::cache_line;

// Below this, what was copied is likely to be in the cache still when someone reads it.
constexpr std::size_t streaming_bytes = std::size_t{16} << 20;

void copy_plain(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

#if defined(__x86_64__)

// Streaming stores skip the read that a cached store makes first. `Pages` are copied side by side.
template <std::size_t Pages>
[[gnu::target("avx2")]] void copy_streaming(std::byte* to, const std::byte* from,
                                            std::size_t bytes) {
  constexpr std::size_t page = 4096;
  constexpr std::size_t step = 2 * cache_line;
  std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  copy_plain(to, from, done);
  for (; bytes - done >= Pages * page; done += Pages * page) {
    for (std::size_t line = done; line < done + page; line += step) {
      for (std::size_t at = line; at < line + Pages * page; at += page) {
        for (std::size_t part = at; part < at + step; part += sizeof(__m256i)) {
          _mm256_stream_si256(reinterpret_cast<__m256i*>(to + part),
                              _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + part)));
        }
      }
    }
  }
  _mm_sfence();
  copy_plain(to + done, from + done, bytes - done);
}

auto large_copier() {
  if (!__builtin_cpu_supports("avx2")) return copy_plain;
  // Intel's prefetchers follow several pages at once, and AMD's do best with one.
  return __builtin_cpu_is("intel") ? copy_streaming<4> : copy_streaming<1>;
}

#else

auto large_copier() { return copy_plain; }

#endif

}  // namespace

void copy_runs(std::span<const CopyRun> runs) {
  std::size_t total = 0;
  for (const CopyRun& run : runs) total += run.bytes;
  if (total < threaded_copy_bytes) {
    for (const CopyRun& run : runs) copy_plain(run.to, run.from, run.bytes);
    return;
  }

  // Threads take equal pieces of the runs laid end to end, however long each run is.
  struct Start {
    std::size_t run;
    std::size_t offset;
  };
  const std::size_t piece =
      std::clamp(protocol::round_up(total / 16, 4096), std::size_t{64} << 10, std::size_t{2} << 20);
  std::vector<Start> starts;
  std::size_t offset = 0;
  for (std::size_t run = 0; run < runs.size(); offset -= runs[run++].bytes) {
    for (; offset < runs[run].bytes; offset += piece) starts.push_back({run, offset});
  }

  const auto copy = total >= streaming_bytes ? large_copier() : copy_plain;
  // A copy that takes about as long as a wake-up uses threads only in a run of such copies.
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point last_copy;
  const bool alone = total < (2 << 20) && Clock::now() - last_copy > std::chrono::microseconds(100);
  const auto threads = alone ? 1U
                             : static_cast<unsigned>(std::clamp<std::size_t>(
                                   total >> 20, 2, total < (128 << 20) ? 8 : 16));
  parallel_for(starts.size(), threads, [&](std::size_t index) {
    Start at = starts[index];
    for (std::size_t left = piece; left != 0 && at.run < runs.size(); at = {at.run + 1, 0}) {
      const CopyRun& run = runs[at.run];
      const std::size_t bytes = std::min(left, run.bytes - at.offset);
      (bytes < 16384 ? copy_plain : copy)(run.to + at.offset, run.from + at.offset, bytes);
      left -= bytes;
    }
  });
  last_copy = Clock::now();
}

}  // namespace tstore::detail
