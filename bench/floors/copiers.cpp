#include "bench/floors/copiers.hpp"

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tstore::bench {
namespace {

#ifdef __x86_64__

constexpr std::size_t line = 64;
constexpr std::size_t page = 4096;

[[gnu::target("avx512f")]] void stream_line_avx512(std::byte* to, const std::byte* from) {
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
}

[[gnu::target("avx")]] void stream_line_avx(std::byte* to, const std::byte* from) {
  for (std::size_t at = 0; at < line; at += sizeof(__m256i)) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
}

void stream_line_sse2(std::byte* to, const std::byte* from) {
  for (std::size_t at = 0; at < line; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

// Takes two lines from each of Pages pages in turn.
template <std::size_t Pages, void (*StreamLine)(std::byte*, const std::byte*)>
[[gnu::always_inline]] inline void stream_with(std::byte* to, const std::byte* from,
                                               std::size_t bytes) {
  std::size_t block = 0;
  for (; block + Pages * page <= bytes; block += Pages * page) {
    for (std::size_t pair = block; pair < block + page; pair += 2 * line) {
      for (std::size_t lane = 0; lane < Pages; ++lane) {
        const std::size_t at = pair + lane * page;
        StreamLine(to + at, from + at);
        StreamLine(to + at + line, from + at + line);
      }
    }
  }
  _mm_sfence();
  std::memcpy(to + block, from + block, bytes - block);
}

template <std::size_t Pages>
[[gnu::target("avx512f")]] void stream_avx512(std::byte* to, const std::byte* from,
                                              std::size_t bytes) {
  stream_with<Pages, stream_line_avx512>(to, from, bytes);
}

template <std::size_t Pages>
[[gnu::target("avx")]] void stream_avx(std::byte* to, const std::byte* from, std::size_t bytes) {
  stream_with<Pages, stream_line_avx>(to, from, bytes);
}

template <std::size_t Pages>
void stream(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (__builtin_cpu_supports("avx512f")) {
    stream_avx512<Pages>(to, from, bytes);
  } else if (__builtin_cpu_supports("avx")) {
    stream_avx<Pages>(to, from, bytes);
  } else {
    stream_with<Pages, stream_line_sse2>(to, from, bytes);
  }
}

#else

template <std::size_t Pages>
void stream(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

#endif

}  // namespace

void copy_with_memcpy(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void stream_in_order(std::byte* to, const std::byte* from, std::size_t bytes) {
  stream<1>(to, from, bytes);
}

void stream_interleaved(std::byte* to, const std::byte* from, std::size_t bytes) {
  stream<4>(to, from, bytes);
}

}  // namespace tstore::bench
