#pragma once

// HDF5 changes its metadata in place, so a kill at the wrong moment can ruin a whole file. A journal holds the working
// file's length and metadata from before a change. The values of finished steps are never written again, so putting
// those back undoes the change, wherever it stopped.

#include "shardops/io/write/output_names.hpp"

namespace shardops::io {

void begin_change(OutputNames const& names);
/// The change is on disk when this returns.
void commit_change(OutputNames const& names);
/// Undoes a change that was begun and not committed, if there is one. It can itself be killed and called again.
void undo_change(OutputNames const& names);

}  // namespace shardops::io
