#include "shardops/io/write/dry_run.hpp"

#include <algorithm>
#include <limits>

namespace shardops::io {
namespace {

/// An open file of the driver. HDF5 knows it by its base.
struct Overlay : H5FD_t {
  DiskFile const* disk;
  Index disk_size;
  Writes* writes;

  static Overlay const& of(H5FD_t const* file) { return *static_cast<Overlay const*>(file); }
};

herr_t read_overlay(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at, std::size_t count, void* to) {
  Overlay const& overlay = Overlay::of(file);
  Range const wanted{static_cast<Index>(at), static_cast<Index>(at + count)};
  auto const take = [&](Patch const& patch) {
    Range const common = intersect(wanted, patch.range());
    if (common.empty()) return;
    patch.bytes.copy(static_cast<char*>(to) + (common.begin - wanted.begin), common.size(),
                     common.begin - patch.offset);
  };
  std::fill_n(static_cast<char*>(to), count, 0);
  try {
    Range const on_disk = intersect(wanted, {0, overlay.disk_size});
    if (!on_disk.empty()) take({on_disk.begin, overlay.disk->read(on_disk)});
  } catch (std::exception const&) {
    return -1;
  }
  std::for_each(overlay.writes->patches.begin(), overlay.writes->patches.end(), take);
  return 0;
}

herr_t write_overlay(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t at, std::size_t count,
                     void const* from) {
  auto& patches = Overlay::of(file).writes->patches;
  auto const offset = static_cast<Index>(at);
  if (patches.empty() || patches.back().range().end != offset) patches.push_back({offset, {}});
  patches.back().bytes.append(static_cast<char const*>(from), count);
  return 0;
}

hid_t register_overlay() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED;
#endif
  driver.name = "shardops_dry_run";
  driver.maxaddr = std::numeric_limits<Index>::max();
  driver.fc_degree = H5F_CLOSE_STRONG;
  driver.fapl_size = sizeof(Overlay);
  driver.open = [](char const*, unsigned, hid_t access, haddr_t) -> H5FD_t* {
    return new Overlay(*static_cast<Overlay const*>(H5Pget_driver_info(access)));
  };
  driver.close = [](H5FD_t* file) {
    delete static_cast<Overlay*>(file);
    return 0;
  };
  driver.get_eof = [](H5FD_t const* file, H5FD_mem_t) -> haddr_t { return Overlay::of(file).disk_size; };
  driver.get_eoa = [](H5FD_t const* file, H5FD_mem_t) -> haddr_t { return Overlay::of(file).writes->size; };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
    Overlay::of(file).writes->size = static_cast<Index>(end);
    return 0;
  };
  // Room that is given back at the file's end could go to values, which are written without a journal.
  driver.free = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, hsize_t) { return 0; };
  driver.read = read_overlay;
  driver.write = write_overlay;
  return checked(H5FDregister(&driver));
}

}  // namespace

Writes dry_run(DiskFile const& file, FunctionRef<void(hid_t file)> change) {
  static hid_t const driver = register_overlay();
  Writes writes;
  Overlay const overlay{{}, &file, file.size(), &writes};
  Handle const access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_driver(access, driver, &overlay));
  Handle opened(H5Fopen("overlay", H5F_ACC_RDWR, access));
  change(opened);
  opened.close();
  return writes;
}

}  // namespace shardops::io
