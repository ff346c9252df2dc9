#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tstore/export.hpp"

namespace tstore {

// The values cross the process boundary: append, never renumber.
enum class Errc : std::uint8_t {
  not_found = 1,
  exists,
  full,
  timeout,
  conflict,
  aborted,
  closed,
  invalid,
  denied,
  unavailable,
  cuda,
};

TSTORE_API std::string_view to_string(Errc code) noexcept;

// Every failure of the library. Keys and names in what() are quoted and escaped.
class TSTORE_API Error : public std::runtime_error {
 public:
  Error(Errc code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ~Error() override;

  Errc code() const noexcept { return code_; }

 private:
  Errc code_;
};

}  // namespace tstore
