#include "shardops/ops/siglip/dist/schedule.hpp"

#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::siglip {

template <class R>
void add_values(Space const& space, R* to, R const* from, Index count) {
  for_each(
      space, "shardops::siglip::add_gradient", count, KOKKOS_LAMBDA(Index i) { to[i] += from[i]; });
}

namespace {

template <class Message, class Value>
void post(std::vector<Message>& messages, int peer, Matrix<Value> const& rows) {
  messages.emplace_back(peer, rows.data, rows.rows * rows.columns);
}

}  // namespace

template <class T>
Schedule<T>::Schedule(Comm comm, Job const& job, std::vector<Index> const& rows)
    : comm_(std::move(comm)),
      ring_(rows, comm_.rank(), ring_sizes(job).parcel_limit),
      features_(job.features),
      gradients_(job.options.gradients) {
  Index const size = ring_sizes(job).buffer;
  for (auto& buffer : text_) buffer = {"shardops::siglip::text", size};
  if (!gradients_) return;
  for (auto& buffer : gradient_) buffer = {"shardops::siglip::gradient", size};
  arrived_gradient_ = {"shardops::siglip::arrived_gradient", size};
}

template <class T>
void Schedule<T>::run(Space const& space, Block<T> const& own, FunctionRef<void(Block<T> const&)> work) {
  Index const visits = ring_.visits();
  // The rank's own text hides the first transfer. Half of it is kept back to hide the last gradient's way home.
  bool const keeps_half = gradients_ && visits > 0;
  Range const images{0, own.image.rows};
  Range const early = keeps_half ? half_of(own.text.rows, 0) : images;
  for (Index visit = -1; visit < visits + (keeps_half ? 1 : 0); ++visit) {
    bool const passes_gradient = gradients_ && visit > 0;
    Messages messages;
    if (visit + 1 < visits) post_text(visit + 1, own.text, messages);
    if (passes_gradient) post_gradient(visit - 1, messages);
    Transfer transfer = comm_.start(space, messages.sends, messages.receives);
    if (visit < 0) {
      work(own.part(images, early));
    } else if (visit < visits) {
      work(guests(space, visit, own));
    } else {
      work(own.part(images, {early.end, own.text.rows}));
    }
    transfer.wait();
    if (passes_gradient) collect_gradient(space, visit - 1, own.grad_text);
  }
}

template <class T>
void Schedule<T>::post_text(Index visit, Matrix<T const> const& own_text, Messages& messages) const {
  for (int way = 0; way < 2; ++way) {
    if (ring_.starts_lap(visit)) {
      post(messages.sends, ring_.next(way), own_text.block(ring_.own(visit)[way].rows));
    } else {
      post(messages.sends, ring_.next(way), place(text_[(visit - 1) % 2], ring_.guests(visit - 1)[way]));
    }
    post(messages.receives, ring_.previous(way), place(text_[visit % 2], ring_.guests(visit)[way]));
  }
}

/// A gradient follows its text one visit behind, and makes one hop more, which takes it home.
template <class T>
void Schedule<T>::post_gradient(Index visit, Messages& messages) const {
  Parcels const arriving = ring_.ends_lap(visit) ? ring_.own(visit) : ring_.guests(visit + 1);
  for (int way = 0; way < 2; ++way) {
    post(messages.sends, ring_.next(way), place(gradient_[visit % 2], ring_.guests(visit)[way]));
    post(messages.receives, ring_.previous(way), place(arrived_gradient_, arriving[way]));
  }
}

template <class T>
Block<T> Schedule<T>::guests(Space const& space, Index visit, Block<T> const& own) const {
  Index const rows = total_rows(ring_.guests(visit));
  Block<T> block{own.image, {text_[visit % 2].data(), rows, features_}, own.grad_image, {}, {}};
  if (gradients_) {
    block.grad_text = {gradient_[visit % 2].data(), rows, features_};
    zero_bytes(space, block.grad_text.data, rows * features_ * Index{sizeof(R)});
  }
  return block;
}

template <class T>
void Schedule<T>::collect_gradient(Space const& space, Index visit, Matrix<R> const& own_gradient) const {
  if (!ring_.ends_lap(visit)) {
    Index const count = total_rows(ring_.guests(visit + 1)) * features_;
    return add_values<R>(space, gradient_[(visit + 1) % 2].data(), arrived_gradient_.data(), count);
  }
  for (Parcel const& parcel : ring_.own(visit)) {
    add_values<R>(space, own_gradient.row(parcel.rows.begin), place(arrived_gradient_, parcel).data,
                  parcel.rows.size() * features_);
  }
}

template class Schedule<float>;
template class Schedule<double>;
template class Schedule<bfloat16>;

}  // namespace shardops::siglip
