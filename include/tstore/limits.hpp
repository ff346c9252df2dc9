#pragma once

#include <cstddef>

// Input past a limit is refused with an error that names it.
namespace tstore::limits {

inline constexpr std::size_t key_bytes = 1024;
inline constexpr std::size_t rank = 64;
inline constexpr std::size_t tensors_per_object = std::size_t{1} << 20;
inline constexpr std::size_t tensor_name_bytes = 4096;
inline constexpr std::size_t metadata_entries = std::size_t{1} << 16;
inline constexpr std::size_t metadata_bytes = std::size_t{64} << 20;  // keys and values together
inline constexpr std::size_t objects_per_batch = std::size_t{1} << 16;
// The keys, shapes, names and metadata of one put, seal or batch. Payloads do not count.
inline constexpr std::size_t request_bytes = std::size_t{256} << 20;
inline constexpr std::size_t references_per_client = std::size_t{1} << 22;
inline constexpr std::size_t calls_per_client = 4096;  // in progress at one time
inline constexpr std::size_t client_name_bytes = 64;

}  // namespace tstore::limits
