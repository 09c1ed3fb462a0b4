#include "shardops/deck/deck.hpp"

namespace shardops::deck {

Schema const& run_schema() {
  static Schema const schema{
      "[run]",
      "Settings of the whole job.",
      {Key("output", Type::text, "the HDF5 file to write; a relative path starts at the current folder")
           .optional("the deck's name with .h5; with for_each, {stem}.h5"),
       Key("precision", Type::choice, "the type of the operands; bfloat16 is summed in float32")
           .one_of({"float32", "float64", "bfloat16"})
           .defaults_to("\"float32\""),
       Key("warmup", Type::integer, "untimed runs of each step").at_least(0).at_most(1e6).defaults_to("0"),
       Key("repeat", Type::integer, "timed runs of each step, each doing all the work")
           .at_least(1)
           .at_most(1e6)
           .defaults_to("1"),
       Key("transport", Type::choice, "what carries tensors between ranks; mpi_staged goes through host buffers")
           .one_of({"auto", "mpi", "mpi_staged", "nccl"})
           .defaults_to("\"auto\""),
       Key("kernel", Type::choice, "simd is for hosts; team is for GPUs, and also runs on a host")
           .one_of({"auto", "simd", "team"})
           .defaults_to("\"auto\""),
       Key("output_layout", Type::choice, "one file, or a file for each rank and one that joins them")
           .one_of({"single", "per_rank"})
           .defaults_to("\"single\""),
       Key("memory_limit", Type::size, "refuse a job in which a rank would need more")
           .above(0)
           .optional("the rank's share of its node or cgroup, or of its GPU's free memory"),
       Key("workspace", Type::size, "what a rank may spend on a step's temporaries")
           .at_least(1)
           .optional("4 GiB on a GPU, and 160 to 512 MB on a host; less if the step would not fit"),
       Key("time_limit", Type::duration, "stop with exit 75 after this long, keeping the finished steps and batches")
           .above(0)
           .optional(),
       Key("resume", Type::flag, "skip the steps that the output holds, if their keys and inputs are unchanged")
           .defaults_to("false"),
       Key("tf32", Type::flag, "let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders")
           .defaults_to("false"),
       Key("tune", Type::flag, "time the kernels that apply, check them against each other, and keep the fastest")
           .defaults_to("false"),
       Key("batch", Type::integer, "how many samples go through a chain of steps at a time")
           .at_least(1)
           .optional("all, or else as many as fit"),
       Key("for_each", Type::text, "a glob: run once for each file, with {file} and {stem} in paths filled in")
           .optional("once"),
       Key("for_each_share", Type::integers, "[i, n]: take only every nth of those files, from number i")
           .of_length(2)
           .at_least(0)
           .optional("all files")}};
  return schema;
}

Schema const& step_schema() {
  static Schema const schema{
      "[[step]]",
      "Steps run in order. Each has an op, the keys of that operator, and these.",
      {Key("name", Type::text, "its group in the output, and its name in overrides and in \"@STEP/NAME\"")
           .optional("the op"),
       Key("save", Type::flag, "write its tensors to the output; later steps can read them either way")
           .defaults_to("true"),
       Key("kernel_name", Type::text, "force one of the operator's kernels, which `shardops info` lists")
           .optional("chosen from the shapes, or by run.tune")}};
  return schema;
}

}  // namespace shardops::deck
