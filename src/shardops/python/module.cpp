// shardops._core. The package is its only user.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/core/version.hpp"
#include "shardops/exec/host_control.hpp"
#include "shardops/python/bridge/bridge.hpp"

namespace shardops::python {
namespace {

namespace nb = nanobind;

/// Runs `work` without the interpreter's lock, but lets signal handlers run, and raises what they do.
void run_unlocked(FunctionRef<void()> work) {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds interval{50};
  std::exception_ptr raised, thrown;
  HeartbeatListener const listener([&raised, next = Clock::now() + interval]() mutable {
    if (raised || Clock::now() < next) return;
    nb::gil_scoped_acquire const lock;
    if (PyErr_CheckSignals() != 0) {
      raised = std::make_exception_ptr(nb::python_error());
      set_interrupted(true);
    }
    next = Clock::now() + interval;
  });
  try {
    nb::gil_scoped_release const release;
    work();
  } catch (...) {
    thrown = std::current_exception();
  }
  set_interrupted(false);
  if (raised || thrown) std::rethrow_exception(raised ? raised : thrown);
}

template <class Result, class... Arguments, class Function>
auto unlocked_as(Function function) {
  return [function](Arguments... arguments) -> Result {
    if constexpr (std::is_void_v<Result>) {
      run_unlocked([&] { std::invoke(function, arguments...); });
    } else {
      Result result{};
      run_unlocked([&] { result = std::invoke(function, arguments...); });
      return result;
    }
  };
}

template <class Result, class... Arguments>
auto unlocked(Result (*function)(Arguments...)) {
  return unlocked_as<Result, Arguments...>(function);
}
template <class Result, class Class, class... Arguments>
auto unlocked(Result (Class::*method)(Arguments...)) {
  return unlocked_as<Result, Class&, Arguments...>(method);
}
template <class Result, class Class, class... Arguments>
auto unlocked(Result (Class::*method)(Arguments...) const) {
  return unlocked_as<Result, Class const&, Arguments...>(method);
}

/// Choices come as their places among those of a deck's key.
void bind_options(nb::module_& module) {
  using Triple = std::array<Index, 3>;
  nb::class_<Conv3dOptions>(module, "Conv3dOptions")
      .def(nb::new_(
          [](Triple stride, Triple padding, Triple dilation, Index groups, bool replicates, bool tf32, bool gradients) {
            Conv3dOptions options{stride, padding, dilation, groups,
                                  replicates ? Conv3dPadding::replicate : Conv3dPadding::zeros};
            options.tf32 = tf32;
            options.gradients = gradients;
            return options;
          }));
  nb::class_<DiscoConvOptions>(module, "DiscoConvOptions")
      .def(nb::new_([](Index groups, bool transpose, bool tf32, bool gradients) {
        DiscoConvOptions options{groups, transpose};
        options.tf32 = tf32;
        options.gradients = gradients;
        return options;
      }));
  nb::class_<DiscoFilter>(module, "DiscoFilter")
      .def(nb::new_([](Shape kernel_shape, int basis, int norm, int grid_in, int grid_out, double theta_cutoff) {
        return DiscoFilter{std::move(kernel_shape), DiscoBasis{basis},   DiscoNorm{norm},
                           DiscoGrid{grid_in},      DiscoGrid{grid_out}, theta_cutoff};
      }))
      .def("count", filter_count);
  nb::class_<TiledDecodeOptions>(module, "TiledDecodeOptions")
      .def(nb::new_([](Triple tile, std::array<double, 2> overlaps, Triple factors, bool first_frame_as_image,
                       int blend, Element output_type) {
        return TiledDecodeOptions{tile,       overlaps[0],          overlaps[1],      factors[0], factors[1],
                                  factors[2], first_frame_as_image, TileBlend{blend}, output_type};
      }));
}

void bind_ranks(nb::module_& module) {
  nb::class_<Ranks>(module, "Ranks")
      .def(nb::init<>())
      .def(nb::init<int>(), nb::call_guard<nb::gil_scoped_release>())
      .def("__init__",
           [](Ranks* self, int rank, int size, decltype(ProcessGroup::all_gather) all_gather,
              decltype(ProcessGroup::start) start) {
             new (self) Ranks(ProcessGroup{rank, size, std::move(all_gather), std::move(start)});
           })
      .def_prop_ro("rank", [](Ranks const& self) { return self.group().rank(); })
      .def_prop_ro("size", [](Ranks const& self) { return self.group().size(); })
      .def("all_gather", unlocked(+[](Ranks const& self, double value) { return self.group().all_gather(value); }))
      .def("broadcast", unlocked(+[](Ranks const& self, std::string const& text, int root) {
             return self.group().broadcast(text, root);
           }));
}

void bind_plans(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def("set_weights", unlocked(&Layer::set_weights), nb::arg(), nb::arg().none())
      .def("run", unlocked(&Layer::run))
      .def("backward", unlocked(&Layer::backward), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none());
  nb::class_<Loss>(module, "Loss")
      .def("run", unlocked(&Loss::run), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<Decode>(module, "Decode")
      .def_prop_ro("video_shape", &Decode::video_shape)
      .def_prop_ro("warnings", &Decode::warnings)
      .def("run", unlocked(&Decode::run));
  module.def("conv3d_layer", unlocked(conv3d_layer), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("disco_layer", unlocked(disco_layer), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg());

  module.def("siglip_plan", unlocked(siglip_plan));
  module.def("find_neighbours", unlocked(find_neighbours));
  module.def("trilinear_video_shape", trilinear_video_shape);
  module.def("trilinear_plan", unlocked(trilinear_plan));
  module.def("check_checkpoint", check_checkpoint);
  module.def("checkpoint_plan", unlocked(checkpoint_plan));
}

void bind_steps(nb::module_& module) {
  using deck::Key;
  using deck::Type;
  auto types = nb::enum_<Type>(module, "Type");
  for (auto const& [name, type] : std::map<char const*, Type>{{"flag", Type::flag},
                                                              {"integer", Type::integer},
                                                              {"real", Type::real},
                                                              {"text", Type::text},
                                                              {"folder", Type::folder},
                                                              {"choice", Type::choice},
                                                              {"integers", Type::integers},
                                                              {"size", Type::size},
                                                              {"duration", Type::duration},
                                                              {"tensor", Type::tensor},
                                                              {"tables", Type::tables}}) {
    types.value(name, type);
  }
  nb::class_<Key>(module, "Key")
      .def_ro("name", &Key::name)
      .def_ro("meaning", &Key::meaning)
      .def_ro("fallback", &Key::fallback)
      .def_ro("choices", &Key::choices)
      .def_ro("kinds", &Key::kinds)
      .def_ro("takes_single", &Key::takes_single)
      .def_ro("type", &Key::type)
      .def_prop_ro("type_in_words", deck::describe_type)
      .def_prop_ro("default_in_words", deck::describe_default);
  nb::class_<deck::Schema>(module, "Schema")
      .def_ro("name", &deck::Schema::name)
      .def_ro("meaning", &deck::Schema::meaning)
      .def_ro("keys", &deck::Schema::keys);
  module.def("schemas", schemas);
  nb::class_<Step>(module, "Step")
      .def(nb::init<Ranks, std::string const&, std::map<std::string, Shape> const&>())
      .def_prop_ro("inputs", &Step::inputs)
      .def_prop_ro("outputs", &Step::outputs)
      .def_prop_ro("warnings", &Step::warnings)
      .def("run", unlocked(&Step::run));
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // cached plans live until the end
  nb::register_exception_translator([](std::exception_ptr const& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (InputError const& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
  });
  module.attr("version") = version_text;
  module.attr("device_type") = device_type();
  module.def("enter", enter);
  module.def("held_bytes", held_bytes);
  auto elements = nb::enum_<Element>(module, "Element");
  for (Element const each : {Element::float32, Element::float64, Element::bfloat16, Element::int64, Element::uint8})
    elements.value(name_of(each), each);
  nb::class_<Array>(module, "Array").def(nb::init<Address, Element, Shape>());
  bind_options(module);
  bind_ranks(module);
  bind_plans(module);
  bind_steps(module);
}

}  // namespace shardops::python
