#include "support/program.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>

#include "support/built_paths.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds poll_interval{2};

/// The environment may name other programs than those of the build, as a bundle of tools/pack does.
std::string path_of(char const* variable, char const* as_built) {
  char const* const path = std::getenv(variable);
  return path != nullptr ? path : as_built;
}

std::vector<std::string> command_for(std::vector<std::string> const& arguments, Launch const& launch) {
  std::vector<std::string> command;
  if (launch.ranks > 1) {
    command = {path_of("SHARDOPS_MPIEXEC", SHARDOPS_MPIEXEC), SHARDOPS_MPIEXEC_RANKS_FLAG,
               std::to_string(launch.ranks)};
    std::istringstream flags(SHARDOPS_MPIEXEC_FLAGS);
    for (std::string flag; flags >> flag;) command.push_back(flag);
  }
  command.insert(command.end(), {"env", launch.ranks > 1 ? "OMP_NUM_THREADS=1" : "OMP_NUM_THREADS=2"});
  for (auto const& words :
       {launch.environment, launch.wrapper, {path_of("SHARDOPS_PROGRAM", SHARDOPS_PROGRAM)}, arguments}) {
    command.insert(command.end(), words.begin(), words.end());
  }
  return command;
}

/// In the child. A session of its own marks the job's processes, even those whose parent has died.
[[noreturn]] void become(std::vector<std::string> command, fs::path const& folder, Scratch const& logs) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(open((logs / "out").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open((logs / "err").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
  // Open MPI's jobs trip over each other's folders when they start together, and killed ones leave theirs behind.
  setenv("OMPI_MCA_orte_tmpdir_base", logs.path().c_str(), 1);
  setenv("OMPI_MCA_btl_vader_backing_directory", logs.path().c_str(), 0);
  // Otherwise mpiexec waits for seconds after a rank has failed.
  setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 0);
  std::vector<char*> words(command.size() + 1);
  std::transform(command.begin(), command.end(), words.begin(), [](std::string& word) { return word.data(); });
  if (folder.empty() || chdir(folder.c_str()) == 0) execvp(words[0], words.data());
  std::perror(words[0]);
  _exit(127);
}

fs::path about(pid_t process, char const* what) { return fs::path("/proc") / std::to_string(process) / what; }

bool is_running(pid_t process) {
  std::string const status = read_file(about(process, "stat"));
  return !status.empty() && status.compare(status.rfind(')'), 3, ") Z") != 0;
}

bool has_rank(pid_t process, int rank) {
  std::istringstream environment(read_file(about(process, "environ")));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == "PMIX_RANK=" + std::to_string(rank) || entry == "PMI_RANK=" + std::to_string(rank)) return true;
  }
  return false;
}

}  // namespace

std::string read_file(fs::path const& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::ostream& operator<<(std::ostream& stream, Outcome const& outcome) {
  stream << (outcome.exit_code < 0 ? "timed out" : "exit " + std::to_string(outcome.exit_code));
  return stream << "\n--- stdout\n" << outcome.out << "--- stderr\n" << outcome.err;
}

Job::Job(std::vector<std::string> const& arguments, Launch const& launch)
    : ranks_(launch.ranks), deadline_(std::chrono::steady_clock::now() + launch.time_limit) {
  auto command = command_for(arguments, launch);
  leader_ = fork();
  if (leader_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (leader_ == 0) become(std::move(command), launch.folder, logs_);
}

Job::~Job() {
  if (exit_code_ && processes().empty()) return;
  kill();
  if (!exit_code_) waitpid(leader_, nullptr, 0);
}

std::string Job::out() const { return read_file(logs_ / "out"); }
std::string Job::err() const { return read_file(logs_ / "err"); }

bool Job::has_ended() {
  int status = 0;
  if (!exit_code_ && waitpid(leader_, &status, WNOHANG) == leader_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_ && processes().empty();
}

std::vector<pid_t> Job::processes() const {
  std::vector<pid_t> found;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    auto const process = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (process > 0 && getsid(process) == leader_ && is_running(process)) found.push_back(process);
  }
  return found;
}

bool Job::wait_until(FunctionRef<bool()> condition) {
  while (!condition()) {
    if (has_ended() || std::chrono::steady_clock::now() > deadline_) return condition();
    std::this_thread::sleep_for(poll_interval);
  }
  return true;
}

bool Job::signal_rank(int rank, int signal) const {
  if (ranks_ == 1) return rank == 0 && !exit_code_ && ::kill(leader_, signal) == 0;
  for (pid_t const process : processes()) {
    if (process != leader_ && has_rank(process, rank)) return ::kill(process, signal) == 0;
  }
  return false;
}

void Job::signal_ranks(int signal) const {
  for (int rank = 0; rank < ranks_; ++rank) signal_rank(rank, signal);
}

void Job::kill() const {
  if (!exit_code_) ::kill(leader_, SIGKILL);
  for (pid_t const process : processes()) ::kill(process, SIGKILL);
}

Outcome Job::wait() {
  if (wait_until([&] { return has_ended(); })) return {exit_code_.value_or(-1), out(), err()};
  kill();
  return {-1, out(), err()};
}

Outcome run_program(std::vector<std::string> const& arguments, Launch const& launch) {
  return Job(arguments, launch).wait();
}

}  // namespace shardops::test
