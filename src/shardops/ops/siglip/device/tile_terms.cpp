#include "shardops/ops/siglip/device/tile_terms.hpp"

namespace shardops::siglip {

constexpr int sum_lanes = 256;

/// The sum of `sums_of(lane)` over `sum_lanes` lanes, for a team with scratch for as many PairSums.
template <class SumsOf>
KOKKOS_FORCEINLINE_FUNCTION PairSums sum_over_lanes(Team const& team, SumsOf const& sums_of) {
  Scratch<PairSums> const lanes(team.team_scratch(0), int{sum_lanes});
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, int{sum_lanes}), [&](int lane) { lanes(lane) = sums_of(lane); });
  team.team_barrier();
  for (int half = sum_lanes / 2; half > 0; half /= 2) {
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, half), [&](int lane) { lanes(lane) += lanes(lane + half); });
    team.team_barrier();
  }
  return lanes(0);
}

template <class N, bool Gradients>
struct TermsPass {
  /// A lane has this many octets on their way at once.
  static constexpr int loads = 2;

  TileTerms<N> terms;
  In<float, 2> dots;
  Out<PairSums, 1> places;
  int teams;

  KOKKOS_FORCEINLINE_FUNCTION PairSums sums_of(int first_octet) const {
    int const across = (terms.texts + octet - 1) / octet;
    int const stride = teams * sum_lanes;
    int const rows_on = stride / across;
    int const columns_on = stride % across * octet;
    int i = first_octet / across;
    int j = first_octet % across * octet;
    PairSums sums;
    while (i < terms.images) {
      int rows[loads];
      int columns[loads];
      Octet<float> loaded[loads] = {};
      for (int n = 0; n < loads; ++n) {
        rows[n] = i;
        columns[n] = j;
        if (i < terms.images) loaded[n] = load_aligned_octet(&dots(i, j));
        bool const wraps = j + columns_on >= terms.texts;
        i += rows_on + (wraps ? 1 : 0);
        j += columns_on - (wraps ? across * octet : 0);
      }
      ShortSums part;
      for (int n = 0; n < loads; ++n) {
        terms.template add<Gradients, false>(rows[n], columns[n], loaded[n], terms.image_scale(rows[n]),
                                             terms.text_scales_at(columns[n]), part);
      }
      sums += part.total();
    }
    return sums;
  }

  KOKKOS_FUNCTION void operator()(Team const& team, Index place) const {
    PairSums const sums =
        sum_over_lanes(team, [&](int lane) { return sums_of(static_cast<int>(place) * sum_lanes + lane); });
    if (team.team_rank() == 0) places(place) += sums;
  }
};

template <class N>
void add_terms(Space const& space, TileTerms<N> const& terms, In<float, 2> dots, Out<PairSums, 1> places) {
  Index const octets = terms.images * ceil_div(terms.texts, octet);
  auto const teams = static_cast<int>(lesser(ceil_div(octets, 2 * sum_lanes), side(places, 0)));
  auto const launch = [&](auto const& pass) {
    for_each_team(space, "shardops::siglip::tile_terms", teams, sum_lanes, scratch_bytes<PairSums>(sum_lanes), pass);
  };
  if (terms.has_gradients()) {
    launch(TermsPass<N, true>{terms, dots, places, teams});
  } else {
    launch(TermsPass<N, false>{terms, dots, places, teams});
  }
}

template <class T>
void add_matches(Space const& space, Pairs<T> const& pairs, Logits const& logits, Out<PairSums, 1> places) {
  Index const diagonal = pairs.diagonal;
  Range const images = intersect({0, pairs.images()}, {-diagonal, pairs.texts() - diagonal});
  Index const count = lesser(images.size(), side(places, 0));
  auto const image = pairs.image;
  auto const text = pairs.text;
  bool const scaled = pairs.has_scales();
  auto const image_scales = pairs.image_scales;
  auto const text_scales = pairs.text_scales;
  for_each_row(
      space, "shardops::siglip::matches", count, side(image, 1), KOKKOS_LAMBDA(Team const& lanes, Index place) {
        PairSums sums;
        for (Index i = images.begin + place; i < images.end; i += count) {
          double dot = sum_of_octets(lanes, side(image, 1), [&](Index j) {
            return dot_of_octets<float>(load_octet(image, i, j), load_octet(text, i + diagonal, j));
          });
          if (scaled) dot = dot * image_scales(i) * text_scales(i + diagonal);
          PairTerm<double> const term = pair_term(logits.scale * dot + logits.bias, true);
          sums += {term.loss, term.grad_logit, term.grad_logit * dot};
        }
        Kokkos::single(Kokkos::PerThread(lanes), [&] { places(place) += sums; });
      });
}

void collect_sums(Space const& space, Out<PairSums, 2> places, Out<PairSums, 1> totals) {
  for_each_team(
      space, "shardops::siglip::collect_sums", side(places, 0), sum_lanes, scratch_bytes<PairSums>(sum_lanes),
      KOKKOS_LAMBDA(Team const& team, Index which) {
        PairSums const total = sum_over_lanes(team, [&](int lane) {
          PairSums sums;
          for (int n = 0; n < sum_places / sum_lanes; ++n) sums += places(which, n * sum_lanes + lane);
          for (int n = 0; n < sum_places / sum_lanes; ++n) places(which, n * sum_lanes + lane) = PairSums{};
          return sums;
        });
        if (team.team_rank() == 0) totals(which) = total;
      });
}

template void add_terms(Space const&, TileTerms<bfloat16> const&, In<float, 2>, Out<PairSums, 1>);
template void add_terms(Space const&, TileTerms<float16> const&, In<float, 2>, Out<PairSums, 1>);
template void add_matches(Space const&, Pairs<bfloat16> const&, Logits const&, Out<PairSums, 1>);
template void add_matches(Space const&, Pairs<float> const&, Logits const&, Out<PairSums, 1>);

}  // namespace shardops::siglip
