// String building for messages, without the compile time of <sstream>.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

namespace goc10d {

template <class Piece>
void append(std::string& text, const Piece& piece) {
  if constexpr (std::is_arithmetic_v<Piece>) {
    text += std::to_string(piece);
  } else {
    text += std::string_view(piece);
  }
}

// Joins strings and numbers.
template <class... Pieces>
[[gnu::cold]] std::string text(const Pieces&... pieces) {
  std::string joined;
  (append(joined, pieces), ...);
  return joined;
}

}  // namespace goc10d
