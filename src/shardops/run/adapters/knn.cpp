#include "shardops/ops/knn/knn.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/batch/piece_reader.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Type;

deck::Schema schema() {
  return {
      "knn",
      "Exact k nearest neighbours, and a weighted vote on their labels. Outputs: scores, ids and labels [Q, k], "
      "predictions [votes, Q], top1 and top5 [votes].",
      {Key("queries", Type::tensor, "[Q, D]"), Key("train", Type::tensor, "[N, D], the rows to search"),
       Key("train_transposed", Type::flag, "train is [D, N]").defaults_to("false"),
       Key("k", Type::integer, "neighbours for each query, at most N").at_least(1),
       Key("metric", Type::choice, "what scores a pair; l2 is the squared distance, and its lowest is the best")
           .one_of({"inner_product", "cosine", "l2"})
           .defaults_to("\"inner_product\""),
       Key("exclude_self", Type::flag, "query i never finds train row i; Q must equal N, and k be less")
           .defaults_to("false"),
       Key("labels", Type::tensor, "[N] or [1, N], whole numbers: the train rows' labels").optional(),
       Key("vote_k", Type::integers, "holds a vote among each of these numbers of neighbours, none above k")
           .at_least(1)
           .or_single()
           .optional("no vote"),
       Key("temperature", Type::real, "a voter weighs exp(score / temperature), or exp(-score / temperature) for l2")
           .above(0)
           .defaults_to("0.07"),
       Key("query_labels", Type::tensor, "[Q], the queries' true labels, for each vote's top1 and top5").optional()}};
}

/// A step, as far as keys and shapes tell.
struct Search {
  /// With the rows of all ranks.
  knn::Problem problem;
  Index queries = 0;
  bool has_query_labels = false;
  /// The train set and its labels, if they are read in pieces of at most `piece_rows`.
  std::vector<StreamedInput> streamed{};
  Index piece_rows = 0;

  Range rows_of_rank(int rank) const { return even_part(problem.rows, problem.ranks, rank); }
  Index longest_piece(int rank) const { return ceil_div(rows_of_rank(rank).size(), problem.pieces); }
  Index votes() const { return static_cast<Index>(problem.options.vote_k.size()); }
};

void require_one_label_a_row(deck::Keys const& keys, StepContext& context, std::string const& key, char const* tensor,
                             Index rows) {
  Index const count = context.shape(keys, key, {"rows"}, true)[0];
  if (count != rows)
    throw InputError(key, fmt::format("{} has {} labels, but {} has {} rows", key, count, tensor, rows));
}

Search read_search(deck::Keys const& keys, StepContext& context) {
  KnnOptions options;
  options.k = keys.integer("k");
  options.metric = keys.choice<KnnMetric>("metric");
  options.train_transposed = keys.flag("train_transposed");
  options.exclude_self = keys.flag("exclude_self");
  if (keys.has("vote_k")) options.vote_k = keys.integers("vote_k");
  options.temperature = keys.real("temperature");
  options.kernel = context.kernel();
  options.workspace_bytes = context.workspace_bytes(options.workspace_bytes);
  options.kernel_name = kernel_name_of(keys);

  Shape const queries = context.shape(keys, "queries", {"Q", "D"});
  Shape train =
      options.train_transposed ? context.shape(keys, "train", {"D", "N"}) : context.shape(keys, "train", {"N", "D"});
  if (options.train_transposed) std::swap(train[0], train[1]);
  if (queries[1] != train[1]) {
    throw InputError("train", fmt::format("queries has {} features a row, but train has {}{}", queries[1], train[1],
                                          train[0] == queries[1] ? ": is train_transposed set as it should be?" : ""));
  }
  if (options.exclude_self && !context.is_batch() && queries[0] != train[0]) {
    throw InputError("exclude_self", fmt::format("exclude_self needs a query for each train row, but queries has {} "
                                                 "rows and train has {}: give both the same rows",
                                                 queries[0], train[0]));
  }
  options.max_batch = greater<Index>(queries[0], 1);
  Search search{{options, context.precision(), train[0], train[1], keys.has("labels"), context.ranks()},
                queries[0],
                keys.has("query_labels")};
  knn::require_valid(search.problem, train[0]);
  for (Shape const& shape : {train, queries, Shape{queries[0], options.k}, Shape{queries[0], search.votes()}}) {
    checked_product(volume(shape), sizeof(Index));
  }
  if (search.problem.labelled) require_one_label_a_row(keys, context, "labels", "train", train[0]);
  if (search.has_query_labels && search.votes() == 0) {
    throw InputError("query_labels", "query_labels needs a vote to judge: set vote_k");
  }
  if (search.has_query_labels) require_one_label_a_row(keys, context, "query_labels", "queries", queries[0]);
  return search;
}

void add_ports(Search const& search, Blueprint& blueprint) {
  knn::Problem const& problem = search.problem;
  auto const split = [&](char const* name, Shape const& shape, Element element, int axis = 0) {
    return Port{name, shape, element, split_along(shape, axis, problem.ranks)};
  };
  blueprint.inputs = {split("queries", {search.queries, problem.features}, problem.operand),
                      problem.options.train_transposed
                          ? split("train", {problem.features, problem.rows}, problem.operand, 1)
                          : split("train", {problem.rows, problem.features}, problem.operand)};
  Shape const lists{search.queries, problem.options.k};
  blueprint.outputs = {split("scores", lists, real_of(problem.operand)), split("ids", lists, Element::int64)};
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = blueprint.outputs[1].sample_axis = 0;
  if (problem.labelled) {
    blueprint.inputs.push_back(split("labels", {problem.rows}, Element::int64));
    blueprint.inputs.back().needs_every_row = search.votes() > 0;
    blueprint.outputs.push_back(split("labels", lists, Element::int64));
    blueprint.outputs.back().sample_axis = 0;
  }
  if (search.votes() > 0) {
    blueprint.outputs.push_back(split("predictions", {search.votes(), search.queries}, Element::int64, 1));
    blueprint.outputs.back().sample_axis = 1;
    blueprint.outputs.back().annotations.attributes["vote_k"] = problem.options.vote_k;
  }
  if (!search.has_query_labels) return;
  blueprint.inputs.push_back(split("query_labels", {search.queries}, Element::int64));
  blueprint.inputs.back().needs_every_row = true;
  blueprint.inputs.back().sample_axis = 0;
  for (char const* name : {"top1", "top5"}) {
    blueprint.outputs.push_back({name, {search.votes()}, real_of(problem.operand), on_first_rank({search.votes()})});
    blueprint.outputs.back().is_mean_over_samples = true;
    blueprint.outputs.back().annotations.attributes["vote_k"] = problem.options.vote_k;
  }
}

/// Takes the train set and its labels from the ports, if the job asks for that.
void stream_train_set(deck::Keys const& keys, StepContext& context, Search& search, Blueprint& blueprint) {
  knn::Problem& problem = search.problem;
  blueprint.can_stream = context.source(keys, "train") && (!problem.labelled || context.source(keys, "labels"));
  if (!blueprint.can_stream || context.piece_bytes() == 0) return;
  Index const row_bytes = problem.features * size_of(problem.operand) + (problem.labelled ? Index{sizeof(Index)} : 0);
  search.piece_rows = greater<Index>(context.piece_bytes() / row_bytes, 1);
  problem.pieces = ceil_div(search.rows_of_rank(0).size(), search.piece_rows);
  if (problem.pieces == 1) return;
  for (Port& port : blueprint.inputs) {
    if (port.sample_axis >= 0) continue;
    int const row_axis = port.name == "train" && problem.options.train_transposed ? 1 : 0;
    search.streamed.push_back({port, context.source(keys, port.name), row_axis});
    port.layout = [](int /*rank*/) { return std::vector<Box>(); };
  }
  blueprint.warnings.push_back(fmt::format(
      "train does not fit in memory, so each rank reads its rows in {} pieces, once for each batch of queries",
      problem.pieces));
}

template <class R>
std::vector<R> shares_of(std::vector<Index> const& hits, Index queries) {
  std::vector<R> shares(hits.size());
  auto const all = static_cast<double>(greater<Index>(queries, 1));
  std::transform(hits.begin(), hits.end(), shares.begin(),
                 [&](Index count) { return static_cast<double>(count) / all; });
  return shares;
}

template <class R>
void write_shares(Space const& space, std::vector<Index> const& hits, Index queries, Shard const& output) {
  copy_to_device(space, output.data<R>(), shares_of<R>(hits, queries).data(), output.size() * Index{sizeof(R)});
}

std::string describe_best(std::vector<double> const& top1, std::vector<double> const& top5,
                          std::vector<Index> const& vote_k) {
  auto const best = std::max_element(top1.begin(), top1.end()) - top1.begin();
  return fmt::format("top-1 {:.2f}%, top-5 {:.2f}% at vote_k {}", 100 * top1[best], 100 * top5[best], vote_k[best]);
}

template <class T>
KnnStream<T> stream_from(std::shared_ptr<PieceReader> const& reader, Search const& search, int rank) {
  Range const own = search.rows_of_rank(rank);
  auto const in_file = [own](Range rows) { return Range{own.begin + rows.begin, own.begin + rows.end}; };
  KnnStream<T> stream{own.size(), search.problem.features, search.problem.labelled, search.piece_rows};
  stream.prefetch = [=](Range rows) { reader->prefetch(in_file(rows)); };
  stream.read = [=](Range rows) {
    Shards const piece = reader->read(in_file(rows));
    return typename KnnStream<T>::Piece{piece["train"].view<T, 2>(), piece["labels"].view<Index, 1>()};
  };
  return stream;
}

template <class T>
Plan build(Search const& search, Comm const& comm, Shards const& inputs, Shards const& outputs) {
  using R = Real<T>;
  KnnOptions const& options = search.problem.options;
  std::shared_ptr<PieceReader> reader;
  std::shared_ptr<Knn<T>> knn;
  if (!search.streamed.empty()) {
    comm.agree([&] {
      reader = std::make_shared<PieceReader>(search.streamed, search.longest_piece(comm.rank()), comm.rank() == 0);
    });
    knn = std::make_shared<Knn<T>>(Space(), comm, stream_from<T>(reader, search, comm.rank()), options);
  } else if (search.problem.labelled) {
    knn = std::make_shared<Knn<T>>(comm, inputs["train"].view<T, 2>(), inputs["labels"].view<Index, 1>(), options);
  } else {
    knn = std::make_shared<Knn<T>>(comm, inputs["train"].view<T, 2>(), options);
  }
  auto const hits = std::make_shared<KnnHits>();
  auto const first_query = std::make_shared<Index>(0);
  Plan plan;
  plan.start_batch = [first_query](Index first_sample) { *first_query = first_sample; };
  plan.algorithm = knn->algorithm();
  plan.run = [=](Space const& space) {
    auto const queries = inputs["queries"].view<T, 2>();
    auto const scores = outputs["scores"].view<R, 2>();
    auto const ids = outputs["ids"].view<Index, 2>();
    auto const labels = outputs["labels"].view<Index, 2>();
    search.problem.labelled ? knn->run(space, queries, scores, ids, labels, *first_query)
                            : knn->run(space, queries, scores, ids, *first_query);
    if (reader) comm.agree([&] { reader->require_unchanged(); });
    if (search.votes() == 0) return;
    auto const predictions = outputs["predictions"].view<Index, 2>();
    if (!search.has_query_labels) return knn->vote(space, scores, labels, predictions);
    *hits = knn->vote(space, scores, labels, inputs["query_labels"].view<Index, 1>(), predictions);
    write_shares<R>(space, hits->top1, hits->queries, outputs["top1"]);
    write_shares<R>(space, hits->top5, hits->queries, outputs["top5"]);
  };
  if (!search.has_query_labels) return plan;
  plan.summary = [hits, vote_k = options.vote_k] {
    return describe_best(shares_of<double>(hits->top1, hits->queries), shares_of<double>(hits->top5, hits->queries),
                         vote_k);
  };
  return plan;
}

Blueprint draft(deck::Keys const& keys, StepContext& context) {
  Search search = read_search(keys, context);
  knn::Problem const& problem = search.problem;
  Blueprint blueprint;
  add_ports(search, blueprint);
  stream_train_set(keys, context, search, blueprint);
  if (search.votes() == 0 && problem.options.temperature != KnnOptions().temperature) {
    blueprint.warnings.emplace_back("temperature has no effect without vote_k");
  }
  blueprint.decomposition =
      fmt::format("up to {} train rows a rank{}; queries travel", search.rows_of_rank(0).size(),
                  search.streamed.empty() ? "" : fmt::format(", read {} at a time", search.longest_piece(0)));
  blueprint.flops = 2 * static_cast<double>(search.queries) * static_cast<double>(problem.rows * problem.features);
  blueprint.cost = [search](int rank) {
    knn::Problem own = search.problem;
    own.rows = search.longest_piece(rank);
    Cost cost = knn::cost_of(own, search.queries, rank);
    for (StreamedInput const& input : search.streamed)
      cost.workspace_bytes += static_cast<double>(own.rows * input.row_bytes());
    return cost;
  };
  if (search.has_query_labels) {
    blueprint.summary_of_totals = [vote_k = problem.options.vote_k](Totals const& totals) {
      return describe_best(totals.at("top1"), totals.at("top5"), vote_k);
    };
  }
  blueprint.is_idle = [busy = greater(search.queries, problem.rows)](int rank) { return rank >= busy; };
  blueprint.build = [search](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(search.problem.operand,
                      [&](auto operand) { return build<decltype(operand)>(search, comm, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter knn_adapter() { return {schema(), draft, knn::kernels().names()}; }

}  // namespace shardops::run
