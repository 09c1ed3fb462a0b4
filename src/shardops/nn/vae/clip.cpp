#include "shardops/nn/vae/clip.hpp"

#include "shardops/exec/team.hpp"
#include "shardops/nn/vae/device/device.hpp"
#include "shardops/ops/tiled/arithmetic.hpp"

namespace shardops::vae {

template <class T>
Strided<T, 4> strided(Clip const& clip) {
  Shape const &sides = clip.sides, &steps = clip.steps;
  return Strided<T, 4>{reinterpret_cast<T*>(clip.data), Kokkos::LayoutStride(sides[0], steps[0], sides[1], steps[1],
                                                                             sides[2], steps[2], sides[3], steps[3])};
}

template <class T>
void load_latents_of(Space const& space, Strided<T, 4> z, In<float, 2> affine, Out<float, 4> y) {
  for_each(
      space, "shardops::vae::load_latents", grid_of(y), KOKKOS_LAMBDA(Index t, Index h, Index w, Index c) {
        y(t, h, w, c) = c < side(z, 0) ? static_cast<float>(z(c, t, h, w)) * affine(0, c) + affine(1, c) : 0;
      });
}

void load_latents(Space const& space, Clip const& z, In<float, 2> affine, Out<float, 4> y) {
  visit_operand(z.element,
                [&](auto value) { load_latents_of<decltype(value)>(space, strided<decltype(value)>(z), affine, y); });
}

template <class Video>
void store_video_as(Space const& space, Strided<float, 4> const& from, bool clamps, Strided<Video, 4> to) {
  for_each(
      space, "shardops::vae::store_video", grid(side(to, 1), side(to, 2), side(to, 3)),
      KOKKOS_LAMBDA(Index t, Index h, Index w) {
        for (Index c = 0; c < side(to, 0); ++c)
          to(c, t, h, w) =
              tiled::video_sample<Video>(clamps ? clamped(from(c, t, h, w), -1.0F, 1.0F) : from(c, t, h, w));
      });
}

void store_video(Space const& space, Clip const& from, bool clamps, Clip const& to) {
  auto const store = [&](auto value) {
    store_video_as<decltype(value)>(space, strided<float>(from), clamps, strided<decltype(value)>(to));
  };
  to.element == Element::uint8 ? store(std::uint8_t{}) : visit_operand(to.element, store);
}

void cross_fade(Space const& space, Clip const& earlier, int axis, Index patch, Clip const& own) {
  Strided<float, 4> const before = strided<float>(earlier), after = strided<float>(own);
  Index const steps = own.sides[axis] / patch;
  for_each(
      space, "shardops::vae::cross_fade", grid_of(after), KOKKOS_LAMBDA(Index c, Index t, Index h, Index w) {
        Index const step = (axis == 1 ? t : axis == 2 ? h : w) / patch;
        after(c, t, h, w) =
            tiled::mix(before(c, t, h, w), after(c, t, h, w), static_cast<float>(step) / static_cast<float>(steps));
      });
}

}  // namespace shardops::vae
