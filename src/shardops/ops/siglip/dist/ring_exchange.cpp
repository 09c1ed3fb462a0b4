#include "shardops/ops/siglip/dist/ring_exchange.hpp"

#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/ops/siglip/device/gradients.hpp"

namespace shardops::siglip {
namespace {

template <class Message, class View>
void post(std::vector<Message>& messages, int peer, View const& rows) {
  messages.emplace_back(peer, rows.data(), static_cast<Index>(rows.size()));
}

}  // namespace

template <class T>
RingExchange<T>::RingExchange(Comm comm, Problem const& problem, std::vector<Index> const& rows)
    : comm_(std::move(comm)),
      ring_(rows, comm_.rank(), ring_sizes(problem).chunk_limit),
      features_(problem.features),
      gradients_(problem.options.gradients) {
  Index const size = ring_sizes(problem).buffer_rows * features_;
  for (auto& buffer : text_) buffer = {"shardops::siglip::text", size};
  if (!gradients_) return;
  for (auto& buffer : gradient_) buffer = {"shardops::siglip::gradient", size};
  arrived_gradient_ = {"shardops::siglip::arrived_gradient", size};
}

template <class T>
void RingExchange<T>::run(Space const& space, Pairs<T> const& own, FunctionRef<void(Pairs<T> const&)> work) {
  Index const steps = ring_.steps();
  // The rank's own text hides the first transfer. Half of it is kept back to hide the last gradient's way home.
  bool const keeps_half = gradients_ && steps > 0;
  Range const images{0, own.images()};
  Range const early = keeps_half ? half_of(own.texts(), 0) : images;
  for (Index step = -1; step < steps + (keeps_half ? 1 : 0); ++step) {
    bool const passes_gradient = gradients_ && step > 0;
    Messages messages;
    if (step + 1 < steps) post_text(step + 1, own.text, messages);
    if (passes_gradient) post_gradient(step - 1, messages);
    Transfer transfer = comm_.start(space, messages.sends, messages.receives);
    if (step < 0) {
      work(own.part(images, early));
    } else if (step < steps) {
      work(received_pairs(space, step, own));
    } else {
      work(own.part(images, {early.end, own.texts()}));
    }
    transfer.wait();
    if (passes_gradient) collect_gradient(space, step - 1, own.grad_text);
  }
}

template <class T>
void RingExchange<T>::post_text(Index step, In<T, 2> own_text, Messages& messages) const {
  for (int way = 0; way < 2; ++way) {
    if (ring_.starts_lap(step)) {
      post(messages.sends, ring_.next(way), rows_of(own_text, ring_.own(step)[way].rows));
    } else {
      post(messages.sends, ring_.next(way), place(text_[(step - 1) % 2], ring_.received(step - 1)[way]));
    }
    post(messages.receives, ring_.previous(way), place(text_[step % 2], ring_.received(step)[way]));
  }
}

/// A gradient follows its text one step behind, and makes one hop more, which takes it home.
template <class T>
void RingExchange<T>::post_gradient(Index step, Messages& messages) const {
  Chunks const arriving = ring_.ends_lap(step) ? ring_.own(step) : ring_.received(step + 1);
  for (int way = 0; way < 2; ++way) {
    post(messages.sends, ring_.next(way), place(gradient_[step % 2], ring_.received(step)[way]));
    post(messages.receives, ring_.previous(way), place(arrived_gradient_, arriving[way]));
  }
}

template <class T>
Pairs<T> RingExchange<T>::received_pairs(Space const& space, Index step, Pairs<T> const& own) const {
  Index const rows = total_rows(ring_.received(step));
  Pairs<T> pairs{own.image, view_of(text_[step % 2], rows, features_), own.grad_image, {}, rows};
  if (gradients_) {
    pairs.grad_text = view_of(gradient_[step % 2], rows, features_);
    zero_bytes(space, pairs.grad_text.data(), rows * features_ * Index{sizeof(R)});
  }
  return pairs;
}

template <class T>
void RingExchange<T>::collect_gradient(Space const& space, Index step, Out<R, 2> own_gradient) const {
  if (!ring_.ends_lap(step)) {
    Chunk const both{{0, total_rows(ring_.received(step + 1))}};
    return add_rows<R>(space, place(gradient_[(step + 1) % 2], both), place(arrived_gradient_, both));
  }
  for (Chunk const& chunk : ring_.own(step)) {
    add_rows<R>(space, rows_of(own_gradient, chunk.rows), place(arrived_gradient_, chunk));
  }
}

template class RingExchange<float>;
template class RingExchange<double>;
template class RingExchange<bfloat16>;

}  // namespace shardops::siglip
