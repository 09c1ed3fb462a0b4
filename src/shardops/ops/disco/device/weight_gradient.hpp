#pragma once

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/disco/device/teams.hpp"
#include "shardops/ops/disco/kernel.hpp"

namespace shardops::disco {

/// Adds a band's terms to the gradient of the weights. `u` is [the slabs of `pass`, its channels * K, `rows`, columns].
/// Each row is a product of its own, in `room`, so that no float32 sum is longer than a row.
template <class T>
void add_weight_gradient(Space const& space, Problem const& problem, Pass const& pass, Range rows, In<T, 4> u,
                         Operands<T> const& operands, Out<Real<T>, 1> room) {
  using R = Real<T>;
  In<T, 4> const cotangent = operands.cotangent;
  Range const slabs = pass.slabs;
  Index const outputs = side(cotangent, 1), terms = side(u, 1), columns = side(u, 3);
  auto const dots = reshaped(room, slabs.size(), rows.size(), outputs, terms);
  if (outputs <= 2) {
    for_each_team(
        space, "shardops::disco::dots", grid_of(dots), 64, 0,
        KOKKOS_LAMBDA(Team const& team, Index slab, Index row, Index o, Index term) {
          double const sum = team_sum<double>(team, Range{0, columns}, [&](Index i) {
            return static_cast<R>(cotangent(slabs.begin + slab, o, rows.begin + row, i)) *
                   static_cast<R>(u(slab, term, row, i));
          });
          if (team.team_rank() == 0) dots(slab, row, o, term) = static_cast<R>(sum);
        });
  }
  for (Index slab = 0; outputs > 2 && slab < slabs.size(); ++slab) {
    Index const plane = side(cotangent, 2) * columns, band = rows.size() * columns;
    Product<T, R> const first{
        {cotangent.data() + (slabs.begin + slab) * outputs * plane + rows.begin * columns, outputs, columns, plane},
        Factor::plain,
        {u.data() + slab * terms * band, terms, columns, band},
        Factor::transposed,
        {dots.data() + slab * rows.size() * outputs * terms, outputs, terms}};
    Batch const batch{rows.size(), columns, columns, outputs * terms};
    if constexpr (std::is_same_v<T, float>) {
      if (problem.options.tf32) {
        gemm_tf32(space, first, batch);
        continue;
      }
    }
    gemm<T>(space, first, batch);
  }
  Out<double, 2> const totals = operands.weight_totals;
  Index const groups = problem.geometry.groups, first_term = pass.channels.begin * problem.geometry.filters;
  for_each(
      space, "shardops::disco::add_dots", grid(lesser(groups, slabs.size()), outputs, terms),
      KOKKOS_LAMBDA(Index first, Index o, Index term) {
        double sum = 0;
        for (Index slab = first; slab < slabs.size(); slab += groups) {
          for (Index row = 0; row < rows.size(); ++row) sum += dots(slab, row, o, term);
        }
        totals((slabs.begin + first) % groups * outputs + o, first_term + term) += sum;
      });
}

}  // namespace shardops::disco
