#pragma once

#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/siglip/pairs.hpp"
#include "shardops/ops/siglip/plan/ring.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"

namespace shardops::siglip {

/// Brings every rank's text past every rank's images, and its gradient back. While a rank works on one visit, the text
/// of the next is on its way, and so is the gradient of the last.
template <class T>
class Schedule {
  using R = Real<T>;

 public:
  /// `rows` has every rank's count.
  Schedule(Comm comm, Job const& job, std::vector<Index> const& rows);

  /// Collective. Calls `work` on blocks that pair this rank's images with all text. It adds to their gradients; what
  /// all ranks add to a text's ends up added to `own.grad_text` on its owner.
  void run(Space const& space, Block<T> const& own, FunctionRef<void(Block<T> const&)> work);

 private:
  struct Messages {
    std::vector<Send> sends;
    std::vector<Receive> receives;
  };

  void post_text(Index visit, Matrix<T const> const& own_text, Messages& messages) const;
  void post_gradient(Index visit, Messages& messages) const;
  Block<T> guests(Space const& space, Index visit, Block<T> const& own) const;
  void collect_gradient(Space const& space, Index visit, Matrix<R> const& own_gradient) const;

  /// The rows of one parcel in a buffer.
  template <class Value>
  Matrix<Value> place(Buffer<Value> const& buffer, Parcel const& parcel) const {
    return {buffer.data() + parcel.offset * features_, parcel.rows.size(), features_};
  }

  Comm comm_;
  Ring ring_;
  Index features_;
  bool gradients_;
  /// Visits take turns with these.
  Buffer<T> text_[2];
  Buffer<R> gradient_[2];
  /// What the ranks before this one have added.
  Buffer<R> arrived_gradient_;
};

}  // namespace shardops::siglip
