#pragma once

// How every operator lists its kernels and chooses one. docs/architecture.md walks through adding a kernel.
//
// An operator's kernel.hpp has its `Problem`, which is all that a rank knows of its work before it sees any data; an
// interface that derives from KernelBase<Problem>; and its list. A Problem has the members `operand`, an Element, and
// `options`, the operator's own.

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "shardops/exec/kernel.hpp"
#include "shardops/exec/workspace.hpp"

namespace shardops {

/// What `shardops check` predicts for a kernel.
struct KernelMemory {
  /// What the kernel allocates and keeps, such as its own form of the weights.
  double held_bytes = 0;
  /// What the plan lends to each run, as a Workspace.
  Index workspace_bytes = 0;

  double total() const { return held_bytes + static_cast<double>(workspace_bytes); }
};

/// A kernel is a class template over the operands' type, with a constructor `(Space const&, Problem const&)`. It
/// redeclares those of the static functions whose answers do not suit it.
template <class Problem>
class KernelBase {
 public:
  virtual ~KernelBase() = default;

  /// Whether it gives the right result for the problem, and obeys its options.
  static bool applies(Problem const& /*problem*/) { return true; }
  /// Whether it should be faster than the kernels after it in the list. Asked only where it applies.
  static bool pays(Problem const& /*problem*/) { return true; }
  static KernelMemory memory(Problem const& /*problem*/) { return {}; }

  /// How it computes, in a few words.
  virtual std::string method() const = 0;
};

/// A kernel in its operator's list.
template <class Problem, template <class> class Interface>
struct KernelEntry {
  template <class T>
  using Make = std::unique_ptr<Interface<T>> (*)(Space const&, Problem const&);

  char const* name;
  /// `simd` for a kernel that needs host memory, and `team` for one that runs on every back end.
  Kernel form;
  bool (*applies)(Problem const&);
  bool (*pays)(Problem const&);
  KernelMemory (*memory)(Problem const&);
  std::tuple<Make<float>, Make<double>, Make<bfloat16>> makers;

  template <template <class> class Class>
  static KernelEntry of(char const* name, Kernel form) {
    return {
        name,
        form,
        [](Problem const& p) { return visit_real(p.operand, [&](auto t) { return Class<decltype(t)>::applies(p); }); },
        [](Problem const& p) { return visit_real(p.operand, [&](auto t) { return Class<decltype(t)>::pays(p); }); },
        [](Problem const& p) { return visit_real(p.operand, [&](auto t) { return Class<decltype(t)>::memory(p); }); },
        {construct<Class, float>, construct<Class, double>, construct<Class, bfloat16>}};
  }

  template <class T>
  std::unique_ptr<Interface<T>> make(Space const& space, Problem const& problem) const {
    return std::get<Make<T>>(makers)(space, problem);
  }

  /// What a plan gives as its algorithm.
  std::string describe(KernelBase<Problem> const& kernel) const { return kernel.method() + "; kernel " + name; }

 private:
  template <template <class> class Class, class T>
  static std::unique_ptr<Interface<T>> construct(Space const& space, Problem const& problem) {
    return std::make_unique<Class<T>>(space, problem);
  }
};

namespace detail {

/// Throws the InputError for a `kernel_name` that is not among those that can run here.
[[noreturn]] void refuse_kernel(std::string const& name, bool is_listed, std::vector<std::string> const& others);

}  // namespace detail

/// An operator's kernels, best first.
template <class Entry>
class KernelList {
 public:
  template <class... Describe>
  explicit KernelList(Describe const&... kernels) : entries_{kernels()...} {}

  /// Those that this build can run.
  std::vector<std::string> names() const {
    return names_if([](Entry const& /*entry*/) { return true; });
  }

  /// Those of them that apply to the problem.
  template <class Problem>
  std::vector<std::string> names(Problem const& problem) const {
    return names_if([&](Entry const& entry) { return entry.applies(problem); });
  }

  /// The one that `options.kernel_name` names. Without a name, the first of the form `options.kernel` that applies and
  /// pays, or else the last that applies. Throws InputError.
  template <class Problem>
  Entry const& choose(Problem const& problem) const {
    std::string const name = problem.options.kernel_name;
    Kernel const form = resolve(problem.options.kernel);
    Entry const* chosen = nullptr;
    bool is_listed = false;
    for (Entry const& entry : entries_) {
      if (name.empty() ? entry.form != form : entry.name != name) continue;
      is_listed = true;
      if (!can_run(entry) || !entry.applies(problem)) continue;
      chosen = &entry;
      if (entry.pays(problem)) break;
    }
    if (chosen == nullptr) detail::refuse_kernel(name, is_listed, names(problem));
    return *chosen;
  }

 private:
  static bool can_run(Entry const& entry) { return memory_is_host || entry.form == Kernel::team; }

  template <class Wanted>
  std::vector<std::string> names_if(Wanted const& wanted) const {
    std::vector<std::string> found;
    for (Entry const& entry : entries_) {
      if (can_run(entry) && wanted(entry)) found.emplace_back(entry.name);
    }
    return found;
  }

  std::vector<Entry> entries_;
};

}  // namespace shardops

/// In an operator's namespace, after its alias `Entry`: declares a function `Entry NAME()` for each name, which that
/// kernel's file defines, and `kernels()`, the list of them.
#define SHARDOPS_KERNEL_LIST(...)                     \
  using DescribeKernel = Entry();                     \
  DescribeKernel __VA_ARGS__;                         \
  inline KernelList<Entry> const& kernels() {         \
    static KernelList<Entry> const list(__VA_ARGS__); \
    return list;                                      \
  }
