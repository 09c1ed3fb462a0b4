#pragma once

#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/siglip/plan/ring.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"

namespace shardops::siglip {

/// Brings every rank's text past every rank's images, and its gradient back. While a rank works on one step, the text
/// of the next is on its way, and so is the gradient of the last.
template <class T>
class RingExchange {
  using R = Real<T>;

 public:
  /// `rows` has every rank's count.
  RingExchange(Comm comm, Problem const& problem, std::vector<Index> const& rows);

  /// Collective. Calls `work` with the pairs of this rank's images and all text, part by part. It adds to their
  /// gradients; what all ranks add to a text's ends up added to `own.grad_text` on its owner.
  void run(Space const& space, Pairs<T> const& own, FunctionRef<void(Pairs<T> const&)> work);

 private:
  struct Messages {
    std::vector<Send> sends;
    std::vector<Receive> receives;
  };

  void post_text(Index step, In<T, 2> own_text, Messages& messages) const;
  void post_gradient(Index step, Messages& messages) const;
  Pairs<T> received_pairs(Space const& space, Index step, Pairs<T> const& own) const;
  void collect_gradient(Space const& space, Index step, Out<R, 2> own_gradient) const;

  /// The rows of one chunk in a buffer.
  template <class Value>
  Out<Value, 2> place(Buffer<Value> const& buffer, Chunk const& chunk) const {
    return rows_of(view_of(buffer, buffer.size() / features_, features_),
                   {chunk.offset, chunk.offset + chunk.rows.size()});
  }

  Comm comm_;
  Ring ring_;
  Index features_;
  bool gradients_;
  /// Steps take turns with these.
  Buffer<T> text_[2];
  Buffer<R> gradient_[2];
  /// What the ranks before this one have added.
  Buffer<R> arrived_gradient_;
};

}  // namespace shardops::siglip
