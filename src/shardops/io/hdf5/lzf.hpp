#pragma once

namespace shardops::io {

/// Lets HDF5 read what h5py saves with compression="lzf", for which few machines have a working plug-in.
void register_lzf_filter() noexcept;

}  // namespace shardops::io
