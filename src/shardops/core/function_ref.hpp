#pragma once

#include <type_traits>
#include <utility>

namespace shardops {

template <class Signature>
class FunctionRef;

/// A callable parameter that, unlike std::function, never allocates. It must not outlive the call.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F, class = std::enable_if_t<std::is_invocable_r_v<Result, F const&, Args...>>>
  FunctionRef(F const& callable)
      : object_(&callable), call_([](void const* object, Args... args) -> Result {
          return static_cast<Result>((*static_cast<F const*>(object))(std::forward<Args>(args)...));
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  void const* object_;
  Result (*call_)(void const*, Args...);
};

}  // namespace shardops
