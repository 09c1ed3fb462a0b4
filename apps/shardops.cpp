#include "shardops/run/runtime.hpp"

int main() { shardops::run::Runtime const runtime; }
