#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

#include "shardops/run/batch/for_each.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/executor.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/runtime.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

/// Runs a deck, once or for each of its files. Its calls are collective.
class DeckRun {
 public:
  DeckRun(Group const& world, Supervisor& supervisor, std::string path, std::vector<std::string> overrides)
      : world_(world),
        node_(world.node()),
        supervisor_(supervisor),
        path_(std::move(path)),
        overrides_(std::move(overrides)),
        limit_(memory_share(node_)) {}

  ExitCode run() {
    std::optional<std::vector<std::string>> files;
    world_.agree([&] {
      limit_simd_from_environment();
      if (world_.rank() > 0) return;
      text_ = deck::read_deck_text(path_);
      files = files_for_each(text_, path_, overrides_);
    });
    text_ = world_.broadcast(text_, 0);
    Index const count = world_.max(files ? static_cast<Index>(files->size()) : Index{-1});
    if (count < 0) {
      run_job("");
      return done;
    }
    Index bad = 0;
    for (Index i = 0; i < count; ++i) {
      std::string const file = world_.broadcast(files ? (*files)[i] : "", 0);
      heading_ = fmt::format("{}file {} of {}: {}", comm_ ? "\n" : "", i + 1, count, file);
      supervisor_.set_remark(fmt::format("; it was at file {} of {}, {}{}", i + 1, count, file,
                                         i > bad ? ", and run.resume=true skips the finished files" : ""));
      if (!try_job(file)) ++bad;
    }
    supervisor_.finish([] {});
    if (world_.rank() == 0) print_line(stdout, fmt::format("\n{} of {} done", count - bad, counted(count, "file")));
    return bad > 0 ? bad_input : done;
  }

 private:
  /// Everything that can be refused is refused here, before any work.
  Job prepare(std::string const& file) const {
    Job job;
    world_.agree([&] { job = draft_job(text_, path_, overrides_, world_.size(), file); });
    fit_job(job, limit_, &world_);
    world_.agree([&] {
      if (world_.rank() == 0) require_writable_output(job, path_);
    });
    return job;
  }

  void run_job(std::string const& file) {
    Job& job = job_.emplace(prepare(file));
    bool const is_first = !comm_;
    auto const warnings = is_first ? speed_warnings(node_) : std::vector<std::string>{};
    if (world_.rank() == 0) {
      for (std::string const& warning : warnings) print_warning(warning);
      print_warnings(job, &printed_warnings_);
    }
    if (job.deck.run.has("time_limit")) supervisor_.set_time_limit(job.deck.run.real("time_limit"));
    if (!comm_) comm_.emplace(world_.mpi(), CommOptions{job.transport});
    Executor& executor = executor_.emplace(job, *comm_, supervisor_, cache_);
    if (world_.rank() == 0 && is_first) print_banner(job);
    if (world_.rank() == 0 && !file.empty()) print_line(stdout, heading_);
    executor.run();
  }

  /// Reports a bad file, and returns false for it.
  bool try_job(std::string const& file) {
    bool is_good = true;
    try {
      run_job(file);
    } catch (InputError const& error) {
      is_good = false;
      if (world_.rank() == 0) {
        std::string const sequel = executor_ ? executor_->salvage(bad_input) : "";
        print_line(stderr, fmt::format("shardops: error: for {}: {}{}", file, error.what(), sequel));
      }
    }
    executor_.reset();
    return is_good;
  }

  Group world_;
  Group node_;
  Supervisor& supervisor_;
  std::string path_;
  std::vector<std::string> overrides_;
  MemoryLimit limit_;
  std::string text_;
  std::string heading_;
  std::set<std::string> printed_warnings_;
  std::optional<Job> job_;
  std::optional<Comm> comm_;
  StepCache cache_;
  std::optional<Executor> executor_;
};

}  // namespace

int run_deck(std::string const& path, std::vector<std::string> const& overrides) {
  catch_stop_signals();
  MpiRuntime const mpi;
  Group const world(MPI_COMM_WORLD);
  Supervisor supervisor(world);
  // Outside the guard, so that an error does not unwind through them.
  std::optional<KokkosRuntime> kokkos;
  std::optional<DeckRun> deck;
  ExitCode code = done;
  supervisor.guard([&] {
    kokkos.emplace();
    code = deck.emplace(world, supervisor, path, overrides).run();
  });
  return code;
}

void print_error_once(std::string const& message) {
  std::optional<MpiRuntime> mpi;
  for (char const* const launcher_sets : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"}) {
    if (!mpi && std::getenv(launcher_sets) != nullptr) mpi.emplace();
  }
  int rank = 0;
  if (mpi) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) std::fprintf(stderr, "shardops: error: %s\n", message.c_str());
  if (mpi) MPI_Barrier(MPI_COMM_WORLD);  // a launcher kills the rest when one rank ends badly
}

}  // namespace shardops::run
