#include "shardops/ops/disco/host/row_program.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "shardops/ops/disco/host/mirror.hpp"

namespace shardops::disco {
namespace {

using simd::Fold;

/// Longer sums go in pieces, for accuracy and so that the factors stay in the level-1 cache.
constexpr Index terms_per_step = 256;
constexpr Index steps_per_carry = 32;

struct Term {
  Index offset;
  /// The other offset of a folded or circular term.
  Index image;
  double factor;

  friend bool operator<(Term const& a, Term const& b) { return a.offset < b.offset; }
};

/// One line of sums.
struct Line {
  Fold fold = Fold::none;
  Index target = 0;
  std::vector<Term> terms;

  void sort() { std::sort(terms.begin(), terms.end()); }

  bool covers(Line const& other) const {
    return std::includes(terms.begin(), terms.end(), other.terms.begin(), other.terms.end());
  }

  /// Whether the two can share their loads, without `next` reading anything that its own terms do not.
  bool can_lead(Line const& next) const {
    return fold == next.fold && (fold == Fold::none || terms.size() == next.terms.size()) && covers(next);
  }
};

/// Cuts sorted lines into even blocks in which each can lead the next, and `adjoins(i)` holds of line i and the next.
template <class Adjoins>
std::vector<Range> blocks_of(std::vector<Line> const& lines, Adjoins const& adjoins) {
  std::vector<Range> blocks;
  auto const count = static_cast<Index>(lines.size());
  for (Index first = 0, end = 1; first < count; first = end++) {
    while (end < count && adjoins(end - 1) && lines[end - 1].can_lead(lines[end])) ++end;
    for_each_piece({first, end}, even_piece(end - first, simd::most_lines),
                   [&](Range block) { blocks.push_back(block); });
  }
  return blocks;
}

/// The blocks of sorted lines, where odd filters have joined even ones that load all that they need.
std::vector<std::vector<Line>> join_odd_lines(std::vector<Line>& lines, bool may_share) {
  std::vector<std::vector<Line>> blocks;
  std::size_t host = 0;
  for (Range block : blocks_of(lines, [&](Index) { return may_share; })) {
    auto const take = [&](Index count, std::vector<Line>& to) {
      for (; count > 0; --count) to.push_back(std::move(lines[block.begin++]));
    };
    for (; lines[block.begin].fold == Fold::difference && simd::odd_lines_can_join() && host < blocks.size(); ++host) {
      if (blocks[host].back().fold != Fold::sum || !blocks[host].back().covers(lines[block.begin])) continue;
      take(lesser<Index>(block.size(), simd::most_odd_lines), blocks[host]);
      if (block.empty()) break;
    }
    if (!block.empty()) take(block.size(), blocks.emplace_back());
  }
  return blocks;
}

/// A term of a block's first line, with its factor in each line that has it.
struct SharedTerm {
  Term term;
  int lines;
  std::array<double, simd::most_lines + simd::most_odd_lines> factors;
};

/// Those that feed the most lines come first.
std::vector<SharedTerm> share_terms(Line const* lines, Index count) {
  std::vector<SharedTerm> shared;
  std::array<std::size_t, simd::most_lines + simd::most_odd_lines> next{};
  for (Term const& term : lines[0].terms) {
    SharedTerm& each = shared.emplace_back(SharedTerm{term, 0, {}});
    for (int j = 0; j < count && next[j] < lines[j].terms.size() && !(term < lines[j].terms[next[j]]); ++j) {
      each.factors[each.lines++] = lines[j].terms[next[j]++].factor;
    }
  }
  std::stable_sort(shared.begin(), shared.end(), [](auto const& a, auto const& b) { return a.lines > b.lines; });
  return shared;
}

template <class R>
class Compiler {
 public:
  Compiler(Geometry const& geometry, RingLayout const& layout) : geometry_(geometry), layout_(layout) {}

  RowProgram<R> compile(std::vector<Tap> const& taps) {
    program_.taps = static_cast<Index>(taps.size());
    for (Tap const& tap : taps) {
      if (program_.rows.empty() || program_.rows.back() != tap.h) program_.rows.push_back(tap.h);
      program_.reach = greater<Index>(program_.reach, std::abs(tap.w));
    }
    std::sort(program_.rows.begin(), program_.rows.end());
    program_.rows.erase(std::unique(program_.rows.begin(), program_.rows.end()), program_.rows.end());
    std::vector<Filter> filters = split_filters(geometry_, taps);
    if (layout_.folds) fold_filters(geometry_, filters, std::numeric_limits<R>::epsilon());
    if (layout_.mixed()) {
      sum_by_shift(filters);
      for (Index phase = 0; phase < geometry_.out_step(); ++phase) finish(phase * layout_.out_line, step_of(0, true));
      end_list();
    } else {
      sum_by_filter(filters);
    }
    return std::move(program_);
  }

 private:
  void end_list() {
    Index const first = program_.lists.empty() ? 0 : program_.lists.back().end;
    program_.lists.push_back({first, static_cast<Index>(program_.steps.size())});
  }

  /// Where in the ring the first position of row h reads, for an entry at longitude w, leaving out shift(w).
  Index unshifted(int h, Index w) const {
    return h % layout_.slots * layout_.slot_stride +
           floor_mod(geometry_.in_offset(w), geometry_.in_step()) * layout_.line + layout_.pad;
  }
  Index shift(Index w) const { return floor_div(geometry_.in_offset(w), geometry_.in_step()); }

  /// Appends the steps that make a block of lines. `like` gives what they have in common.
  void emit(Line const* lines, Index count, Step like, Index shift_all = 0) {
    std::vector<SharedTerm> const shared = share_terms(lines, count);
    auto const terms = static_cast<Index>(shared.size());
    like.sums.fold = lines[0].fold;
    for (Index j = 0; j < count; ++j) like.sums.targets[j] = lines[j].target;
    // A block without terms still has to write its zeros.
    for_each_piece({0, greater<Index>(terms, 1)}, even_piece(terms, terms_per_step), [&](Range piece) {
      Step step = like;
      step.sums.lines = piece.begin == 0 ? static_cast<int>(count) : shared[piece.begin].lines;
      for (int j = 0; j < step.sums.lines; ++j) step.sums.odd_lines += lines[j].fold == lines[0].fold ? 0 : 1;
      step.sums.accumulate = like.sums.accumulate || piece.begin > 0;
      step.first_offset = static_cast<Index>(program_.offsets.size());
      step.first_factor = static_cast<Index>(program_.factors.size());
      for (Index i = piece.begin; i < lesser(piece.end, terms); ++i) append(step, shared[i], shift_all);
      program_.work += step.sums.lines;
      program_.steps.push_back(step);
      for (int j = 0; j < step.sums.lines && (like.sums.accumulate || terms > terms_per_step); ++j) {
        Index const additions = ++additions_[lines[j].target];
        if (additions % steps_per_carry != 0) continue;
        emit_carry(lines[j].target, like, additions == steps_per_carry ? Step::Kind::first_carry : Step::Kind::carry);
      }
    });
    for (Index j = 0; j < count && !like.sums.accumulate; ++j) finish(lines[j].target, like);
  }

  void emit_carry(Index target, Step step, Step::Kind kind) {
    step.kind = kind;
    step.sums.targets[0] = target;
    program_.steps.push_back(step);
  }

  /// Nothing more is added to this line.
  void finish(Index target, Step const& like) {
    auto const additions = additions_.extract(target);
    if (additions && additions.mapped() >= steps_per_carry) emit_carry(target, like, Step::Kind::last_carry);
  }

  void append(Step& step, SharedTerm const& shared, Index shift_all) {
    program_.offsets.push_back(shared.term.offset + shift_all);
    if (step.sums.fold != Fold::none || circular_) program_.offsets.push_back(shared.term.image);
    for (int j = 0; j < shared.lines; ++j) {
      program_.factors.push_back(static_cast<R>(shared.factors[j]));
      ++step.sums.terms[j];
    }
    program_.work += shared.lines + (step.sums.fold == Fold::none ? 0.5 : 1.5);
  }

  Step step_of(Index extra_columns, bool accumulate) const {
    Step step;
    step.sums.columns = static_cast<int>(layout_.positions + extra_columns);
    step.sums.accumulate = accumulate;
    return step;
  }

  Term term_of(Tap const& tap) const {
    if (circular_) return {unshifted(tap.h, tap.w), floor_mod(shift(tap.w), geometry_.period()), tap.value};
    return {unshifted(tap.h, tap.w) + shift(tap.w), unshifted(tap.h, -tap.w) + shift(-tap.w), tap.value};
  }

  /// Filters first: a line is a filter, and filters share the loads of the points that they have in common.
  void sum_by_filter(std::vector<Filter> const& filters) {
    std::vector<std::vector<Line>> phases(geometry_.out_step());
    for (Index k = 0; k < geometry_.filters; ++k) {
      for (auto& lines : phases) lines.push_back({filters[k].fold, k * layout_.out_line, {}});
      for (Tap const& tap : filters[k].taps) {
        phases[geometry_.out_phase(tap.w)][k].terms.push_back(term_of(tap));
      }
    }
    for (auto& lines : phases) {
      for (Line& line : lines) line.sort();
      std::stable_sort(lines.begin(), lines.end(), [](Line const& a, Line const& b) {
        return a.fold != b.fold ? a.fold < b.fold : a.terms.size() > b.terms.size();
      });
      for (auto const& block : join_odd_lines(lines, !circular_))
        emit(block.data(), static_cast<Index>(block.size()), step_of(0, false));
      end_list();
    }
  }

  /// What the taps of one line have in common, with weights first. Lines sort outwards from the meridian.
  struct Offset {
    Fold fold;
    Index phase;
    Index shift;
    /// Of a folded line, whose phase and shift are 0 here.
    Index w;

    auto key() const { return std::make_tuple(fold, phase, shift < 0, std::abs(shift), w); }
    friend bool operator<(Offset const& a, Offset const& b) { return a.key() < b.key(); }
  };

  /// Weights first: a line sums the taps of one longitude over all filters and rows, unshifted, so that neighbouring
  /// longitudes share their loads. The lines are then shifted as they are added to the result.
  void sum_by_shift(std::vector<Filter> const& filters) {
    std::map<Offset, Line> by_offset;
    for (Filter const& filter : filters) {
      for (Tap const& tap : filter.taps) {
        Offset const offset = filter.fold == Fold::none
                                  ? Offset{Fold::none, geometry_.out_phase(tap.w), shift(tap.w), 0}
                                  : Offset{filter.fold, 0, 0, tap.w};
        by_offset[offset].terms.push_back(
            {unshifted(tap.h, tap.w) + tap.k * geometry_.in_step() * layout_.line, 0, tap.value});
      }
    }
    std::vector<Offset> offsets;
    std::vector<Line> lines;
    for (auto& [offset, line] : by_offset) {
      offsets.push_back(offset);
      lines.emplace_back(std::move(line)).sort();
    }
    auto const adjoins = [&](Index i) {
      Offset const& a = offsets[i];
      Offset const& b = offsets[i + 1];
      return a.fold == b.fold && a.phase == b.phase && std::abs(a.shift - b.shift) <= 1;
    };
    std::map<Index, Line> loners;
    for (Range const block : blocks_of(lines, adjoins)) {
      Offset const& first = offsets[block.begin];
      if (block.size() > 1 || first.fold != Fold::none) {
        emit_shifted(&lines[block.begin], &first, block.size());
        continue;
      }
      for (Term const& term : lines[block.begin].terms) {
        loners[first.phase].terms.push_back({term.offset + first.shift, 0, term.factor});
      }
    }
    add_to_result(loners, false);
  }

  void emit_shifted(Line* lines, Offset const* offsets, Index count) {
    bool const folded = offsets[0].fold != Fold::none;
    Index const least_shift = lesser(offsets[0].shift, offsets[count - 1].shift);
    Index wrap = 0;
    std::map<Index, Line> uses;
    for (Index j = 0; j < count; ++j) {
      Offset const& offset = offsets[j];
      Index const target = lines[j].target = geometry_.out_step() * layout_.out_line + j * layout_.line + layout_.pad;
      if (!folded) {
        uses[offset.phase].terms.push_back({target + offset.shift - least_shift, 0, 1});
        continue;
      }
      for (Index const side : {1, -1}) {
        double const sign = side < 0 && offset.fold == Fold::difference ? -1 : 1;
        uses[geometry_.out_phase(side * offset.w)].terms.push_back({target + shift(side * offset.w), 0, sign});
        wrap = greater(wrap, std::abs(shift(side * offset.w)));
      }
    }
    emit(lines, count, step_of(folded ? 0 : count - 1, false), least_shift);
    if (wrap > 0) emit_wrap(lines, count, wrap);
    add_to_result(uses, true);
  }

  void emit_wrap(Line const* lines, Index count, Index wrap) {
    Step step = step_of(0, false);
    step.kind = Step::Kind::wrap;
    step.wrap = static_cast<int>(wrap);
    step.sums.lines = static_cast<int>(count);
    for (Index j = 0; j < count; ++j) step.sums.targets[j] = lines[j].target;
    program_.steps.push_back(step);
  }

  void add_to_result(std::map<Index, Line>& by_phase, bool reads_sums) {
    Step like = step_of(0, true);
    like.reads_sums = reads_sums;
    for (auto& [phase, line] : by_phase) {
      line.target = phase * layout_.out_line;
      emit(&line, 1, like);
    }
  }

  Geometry const& geometry_;
  RingLayout const& layout_;
  bool circular_ = layout_.content == RingContent::circles;
  RowProgram<R> program_;
  /// How many steps have added to each unfinished line.
  std::map<Index, Index> additions_;
};

}  // namespace

template <class R>
RowProgram<R> compile_row(Geometry const& geometry, RingLayout const& layout, std::vector<Tap> const& taps) {
  return Compiler<R>(geometry, layout).compile(taps);
}

template RowProgram<float> compile_row(Geometry const&, RingLayout const&, std::vector<Tap> const&);
template RowProgram<double> compile_row(Geometry const&, RingLayout const&, std::vector<Tap> const&);

}  // namespace shardops::disco
