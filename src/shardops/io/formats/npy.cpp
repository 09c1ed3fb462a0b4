// NumPy's .npy, versions 1 to 3: a mark, a version, a length, and a Python dict that describes the numbers after it.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/io/formats/flat.hpp"

namespace shardops::io {
namespace {

/// Only records of thousands of fields have a longer one.
constexpr Index longest_npy_header = Index{1} << 20;

struct NpyHeader {
  std::string type;
  bool is_fortran = false;
  Shape shape;
};

/// Takes the one form of literal that the header has. Nothing in it is evaluated.
class NpyParser {
 public:
  NpyParser(std::string_view text, std::string address) : rest_(text), address_(std::move(address)) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string> keys;
    expect("{");
    items_until("}", [&] {
      std::string const key = quoted();
      expect(":");
      if (key == "descr") {
        header.type = type();
      } else if (key == "fortran_order") {
        header.is_fortran = take("True");
        if (!header.is_fortran) expect("False");
      } else if (key == "shape") {
        header.shape = sides();
      } else {
        fail("the unknown key " + printable(key));
      }
      keys.insert(key);
    });
    skip_blanks();
    if (!rest_.empty()) fail("text after its end");
    if (keys.size() < 3) fail("not all of descr, fortran_order and shape");
    return header;
  }

 private:
  [[noreturn]] void fail(std::string const& fault) const { refuse_damaged(address_, "its header has " + fault); }

  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view word) {
    skip_blanks();
    if (rest_.substr(0, word.size()) != word) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) fail(fmt::format("no {} where one is due", word));
  }

  void items_until(std::string_view end, FunctionRef<void()> item) {
    while (!take(end)) {
      item();
      if (!take(",")) return expect(end);
    }
  }

  std::string quoted() {
    take("u");  // Python 2
    char const quote = take("'") ? '\'' : '"';
    if (quote == '"') expect("\"");
    auto const end = rest_.find(quote);
    if (end == std::string_view::npos) fail("a string without an end");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::string type() {
    if (!take("[")) return quoted();
    if (rest_.find("'|O'") != std::string_view::npos) refuse_pickle(address_);
    throw InputError(address_ + " holds records: save each field as an array of its own");
  }

  Shape sides() {
    Shape shape;
    expect("(");
    items_until(")", [&] {
      Index side = 0;
      auto const [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), side);
      if (error != std::errc() || side < 0) fail("a side that is no count");
      if (shape.size() == most_flat_axes) fail(fmt::format("over {} axes", most_flat_axes));
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2
      shape.push_back(side);
    });
    return shape;
  }

  std::string_view rest_;
  std::string address_;
};

/// What a type that cannot be read holds, and the cure. The codes V1 and V2 are what ml_dtypes' types are saved as.
char const* advice_for_npy(std::string const& code) {
  if (code == "f1" || code == "V1") return "float8 values or raw bytes: save them as float16 or float32";
  if (code == "V2")
    return "raw bytes: if they are bfloat16 values, add as = \"bfloat16\", and else save them as numbers";
  switch (code.empty() ? '\0' : code[0]) {
    case 'c':
      return "complex numbers: save the real and imaginary parts as arrays of their own";
    case 'S':
    case 'U':
      return "text: save numbers in its place";
    case 'M':
    case 'm':
      return "dates or durations: save them with .astype(\"int64\")";
    default:
      return "a type that cannot be read: save integers, float16, float32 or float64";
  }
}

Encoding npy_encoding(std::string const& type, bool as_bfloat16, std::string const& address) {
  static std::map<std::string, Number> const numbers{
      {"b1", Number::uint8},  {"i1", Number::int8},    {"u1", Number::uint8},   {"i2", Number::int16},
      {"u2", Number::uint16}, {"i4", Number::int32},   {"u4", Number::uint32},  {"i8", Number::int64},
      {"u8", Number::uint64}, {"f2", Number::float16}, {"f4", Number::float32}, {"f8", Number::float64}};
  std::string const code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
  bool const swapped = type.rfind(is_big_endian_machine ? '<' : '>', 0) == 0;
  if (auto const found = numbers.find(code); found != numbers.end())
    return encoding_of(found->second, swapped, as_bfloat16, address);
  if (code == "V2" && as_bfloat16) return {Number::bfloat16, swapped};
  if (code == fmt::format("f{}", sizeof(long double)) && !swapped)
    return encoding_of(Number::long_double, false, as_bfloat16, address);
  if (code.rfind('O', 0) == 0) refuse_pickle(address);
  throw InputError(fmt::format("{} has the type {}, and so holds {}", address, printable(type), advice_for_npy(code)));
}

}  // namespace

Dataset describe_npy(ByteSource& bytes, std::string const& file, std::string const& name, bool as_bfloat16) {
  std::string const address = address_of(file, name);
  auto const require_bytes = [&](Index needed) {
    if (bytes.size() < needed) refuse_truncated(address, bytes.size(), needed);
  };
  if (bytes.text(0, std::min<Index>(bytes.size(), 6)) != "\x93NUMPY") {
    throw InputError(address + " is not a NumPy array: save it with numpy.savez");
  }
  require_bytes(12);
  Index const version = bytes.little_endian(6, 1);
  if (version < 1 || version > 3) {
    throw InputError(
        fmt::format("{} has version {} of the .npy format, and 1 to 3 can be read: save it again", address, version));
  }
  Index const start = version == 1 ? 10 : 12;
  Index const length = bytes.little_endian(8, start - 8);
  if (length > longest_npy_header)
    refuse_damaged(address, fmt::format("its header has {} bytes, over the limit of {}", length, longest_npy_header));
  require_bytes(start + length);
  std::string const text = bytes.text(start, length);
  NpyHeader const header = NpyParser(text, address).parse();
  Encoding const encoding = npy_encoding(header.type, as_bfloat16, address);
  require_bytes(end_of_flat(start + length, header.shape, encoding.bytes(), address));

  Dataset dataset =
      flat_dataset(name.empty() ? Format::npy : Format::npz, file, name, header.shape, encoding, start + length);
  Hyperslab& slab = dataset.slabs[0];
  slab.is_transposed = header.is_fortran;
  if (slab.is_transposed) std::reverse(slab.shape.begin(), slab.shape.end());
  return dataset;
}

}  // namespace shardops::io
