#pragma once

// From settings to checked keys. Every function throws InputError, which starts with the setting's origin.

#include "shardops/deck/document.hpp"
#include "shardops/deck/keys.hpp"
#include "shardops/deck/schema.hpp"

namespace shardops::deck {

/// `prefix` and `origin` are the table's, as Keys has them.
Keys validate(std::vector<Setting> const& settings, Schema const& schema, std::string const& prefix,
              std::string const& origin);

/// The schema that the choice `selector` names, with that key first among its own.
Schema select_schema(std::vector<Setting> const& settings, std::string const& selector,
                     std::vector<Schema> const& schemas, std::string const& origin);

/// Refuses the first setting whose key is none of `known`, which are those of `what`.
void require_known(std::vector<Setting> const& settings, std::vector<std::string> const& known,
                   std::string const& what);

/// The items of `[[header]]`.
std::vector<toml::table const*> tables_of(Setting const& setting, std::string const& header);

TensorForm parse_tensor(Setting const& setting);

}  // namespace shardops::deck
