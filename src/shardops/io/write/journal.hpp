#pragma once

// HDF5 changes its metadata in place, so a kill at the wrong moment can ruin a whole file. A journal holds the working
// file's length from before a change, and the bytes that the change overwrites. Putting those back undoes it, wherever
// it stopped.

#include "shardops/core/function_ref.hpp"
#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/write/output_names.hpp"

namespace shardops::io {

/// Edits the working file. This begins a change, or adds to the one that is not yet committed.
void make_change(OutputNames const& names, FunctionRef<void(hid_t file)> edit);
/// The change is on disk when this returns.
void commit_change(OutputNames const& names);
/// Undoes a change that was begun and not committed, if there is one. It can itself be killed and called again.
void undo_change(OutputNames const& names);

}  // namespace shardops::io
