#pragma once

#include "shardops/core/activation.hpp"
#include "shardops/deck/schema.hpp"

namespace shardops::run {

/// Its choices are in the order of Activation.
inline deck::Key activation_key() {
  return deck::Key("activation", deck::Type::choice, "applied to y, after the bias; gelu is the exact one, by erf")
      .one_of({"none", "relu", "gelu", "silu"})
      .defaults_to("\"none\"");
}

}  // namespace shardops::run
