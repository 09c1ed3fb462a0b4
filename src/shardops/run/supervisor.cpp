#include "shardops/run/supervisor.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "shardops/comm/watchdog.hpp"
#include "shardops/core/error.hpp"
#include "shardops/run/batch/file_thread.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

using namespace std::chrono_literals;

constexpr auto look_interval = 10ms;
/// A write that ends within this keeps its step.
constexpr auto patience = 3s;
/// A main thread without a heartbeat for this long may be held in a fence, behind a transfer that will never end.
constexpr auto longest_silence = 1s;
/// A rank that is silent for this long is taken for dead.
constexpr auto answer_time = 30s;

std::atomic<int> caught_signal{0};
ExitCode halt_code = done;
std::chrono::steady_clock::time_point start_time;

void note_signal(int number) { caught_signal = number; }

bool completes_in_time(MPI_Request request) {
  auto const deadline = std::chrono::steady_clock::now() + answer_time;
  for (int done = 0; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(200us)) {
    if (MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) return false;
    if (done != 0) return true;
  }
  return false;
}

/// Of several reasons to end, the lowest is reported. A broken transfer is often only the echo of another rank's end.
int precedence(ExitCode code, bool transfers_aborted) {
  if (code == failed) return transfers_aborted ? 3 : 1;
  return code == bad_input ? 0 : code == stopped ? 2 : 4;
}

/// Ends the process while other threads are at work, and so with as few exit handlers as can be.
[[noreturn]] void finalize_and_exit(ExitCode code) {
  // A GPU-aware MPI may wait for the device.
  set_transfer_monitor([](std::string const& /*failure*/) { return true; });
  std::thread([code] {
    std::this_thread::sleep_for(answer_time);
    std::_Exit(code);
  }).detach();
  MPI_Finalize();
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40100000
  // It takes leave of its launcher only in an exit handler. Without that, Hydra kills the other ranks and exits with 9.
  halt_code = code;
  std::cerr.setstate(std::ios::failbit);  // where Kokkos would complain that it was not finalised
  FileThread::freeze();
  std::exit(code);
#else
  std::_Exit(code);
#endif
}

}  // namespace

void catch_stop_signals() {
  start_time = std::chrono::steady_clock::now();
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGUSR1, &action, nullptr);
  action.sa_flags |= SA_RESETHAND;  // a second Ctrl-C kills
  sigaction(SIGINT, &action, nullptr);
  // A closed log must not end a job, and a file size limit is a failed write like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Handlers run in reverse, so after a halt MPI's is the last, and the libraries are not torn down under their
  // threads.
  std::atexit([] {
    if (halt_code != done) std::_Exit(halt_code);
  });
}

Supervisor::Supervisor(Group const& group) : group_(group), alarm_(group.mpi()) {
  set_transfer_monitor([this](std::string const& failure) { return aborts_transfers(failure); });
}

Supervisor::~Supervisor() { set_transfer_monitor(nullptr); }

void Supervisor::guard(FunctionRef<void()> work) {
  try {
    work();
  } catch (InputError const& error) {
    halt(bad_input, error.what());
  } catch (std::bad_alloc const&) {
    halt(failed, fmt::format("rank {} ran out of memory", group_.rank()));
  } catch (std::exception const& error) {
    if (transfers_aborted_) stop_if_asked();
    halt(failed, error.what());
  }
}

void Supervisor::stop_if_asked() {
  if (auto const reason = reason_to_stop()) halt(stopped, *reason);
}

void Supervisor::await_stop() {
  stop_if_asked();
  halt(done, "");
}

void Supervisor::run_uninterrupted(FunctionRef<void()> work) {
  finish(work);
  hearing_ = Hearing::everything;
}

void Supervisor::finish(FunctionRef<void()> work) {
  if (transfers_aborted_) halt_after_abort();  // what they were to deliver must not be written
  group_.barrier();
  // Past the second barrier no rank has begun a halt, and none will.
  hearing_ = Hearing::other_ranks;
  group_.barrier();
  hearing_ = Hearing::nothing;
  work();
}

bool Supervisor::is_out_of_patience() {
  if (!waiting_since_ && reason_to_stop()) waiting_since_ = Clock::now();
  return waiting_since_ && Clock::now() - *waiting_since_ > patience;
}

std::optional<std::string> Supervisor::reason_to_stop() const {
  if (int const number = caught_signal; number != 0) {
    return std::string("stopped by ") + (number == SIGTERM ? "SIGTERM" : number == SIGINT ? "SIGINT" : "SIGUSR1");
  }
  if (time_limit_ && std::chrono::duration<double>(Clock::now() - start_time).count() > *time_limit_) {
    return "stopped at the time_limit of " + format_seconds(*time_limit_);
  }
  return std::nullopt;
}

void Supervisor::listen() {
  if (hearing_ == Hearing::nothing || Clock::now() < next_look_.load()) return;
  next_look_ = Clock::now() + look_interval;
  if (hearing_ == Hearing::everything) {
    if (transfers_aborted_) halt_after_abort();
    stop_if_asked();
  }
  if (is_told()) halt(done, "");
}

bool Supervisor::is_told() const {
  int told = 0;
  if (alarm_.size() > 1) MPI_Iprobe(MPI_ANY_SOURCE, 0, alarm_.mpi(), &told, MPI_STATUS_IGNORE);
  return told != 0;
}

/// On a watchdog's thread. The abort frees the main thread, which halts at its next heartbeat.
bool Supervisor::aborts_transfers(std::string const& failure) {
  if (transfers_aborted_) return true;
  if (failure.empty()) {
    if (hearing_ != Hearing::everything || Clock::now() < next_look_.load() + longest_silence) return false;
    int threading = MPI_THREAD_SINGLE;
    MPI_Query_thread(&threading);
    if (!reason_to_stop() && !(threading == MPI_THREAD_MULTIPLE && is_told())) return false;
  }
  failure_ = failure;
  transfers_aborted_ = true;
  return true;
}

void Supervisor::halt_after_abort() {
  stop_if_asked();
  halt(failure_.empty() ? done : failed, failure_);
}

/// Through rank 0, so that P ranks that fail together send 2P messages and not P squared.
void Supervisor::tell_others() const {
  Range const others = alarm_.rank() == 0 ? Range{1, alarm_.size()} : Range{0, 1};
  for (Index other = others.begin; other < others.end; ++other) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, static_cast<int>(other), 0, alarm_.mpi(), &request);
    MPI_Request_free(&request);
  }
}

void Supervisor::report(ExitCode code, std::string const& message) const {
  std::string sequel;
  try {
    if (salvage_ && alarm_.rank() == 0) sequel = salvage_(code);
  } catch (std::exception const& error) {
    sequel = fmt::format("; the finished steps could not be published: {}", error.what());
  }
  std::fflush(stdout);
  std::fprintf(stderr, "shardops: %s%s%s%s\n", code == stopped ? "" : "error: ", message.c_str(), remark_.c_str(),
               sequel.c_str());
}

void Supervisor::halt(ExitCode code, std::string const& message) {
  hearing_ = Hearing::nothing;
  tell_others();
  struct {
    int precedence;
    int rank;
  } first{precedence(code, transfers_aborted_), alarm_.rank()};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &first, 1, MPI_2INT, MPI_MINLOC, alarm_.mpi(), &request);
  if (!completes_in_time(request)) {
    // A rank that was only told leaves the message to the one that knows why.
    if (code == done) std::this_thread::sleep_for(answer_time);
    salvage_ = nullptr;  // a silent rank may still be writing; resume finds the finished steps where they are
    report(code == done ? failed : code, code == done ? "a rank does not answer" : message);
    MPI_Abort(MPI_COMM_WORLD, code == done ? failed : code);
  }
  auto const agreed = static_cast<ExitCode>(alarm_.all_gather(code)[first.rank]);
  std::string const reason = alarm_.broadcast(message, first.rank);
  if (alarm_.rank() == 0) report(agreed, reason);
  alarm_.barrier();
  finalize_and_exit(agreed);
}

}  // namespace shardops::run
