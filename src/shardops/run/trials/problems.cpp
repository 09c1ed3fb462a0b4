#include "shardops/run/trials/problems.hpp"

namespace shardops::run {

// An operator has sides that are multiples of 8, as tensor cores and vector loads like them, and ragged ones.
std::vector<TestProblem> test_problems() {
  return {
      {"siglip_loss", "gradients in many tiles", 14.4559094046430, 14.4565029137707, "2MB", R"(
        image = { random = "normal", shape = [600, 128], seed = 1 }
        text = { random = "normal", shape = [600, 128], seed = 2 }
        logit_scale = 10
        logit_bias = -3
        normalize = true
        gradients = true)"},
      {"siglip_loss", "ragged gradients", 18.6685366387611, 18.6660989946262, "", R"(
        image = { random = "normal", shape = [333, 75], seed = 1, normalize = true }
        text = { random = "normal", shape = [333, 75], seed = 2, normalize = true }
        logit_scale = 20
        logit_bias = -5
        gradients = true)"},
      {"siglip_loss", "long rows", 30.3568930914783, 30.3578266031497, "", R"(
        image = { random = "normal", shape = [136, 1096], seed = 1 }
        text = { random = "normal", shape = [136, 1096], seed = 2 }
        logit_scale = 0.1
        gradients = true)"},
      {"siglip_loss", "the loss alone", 7.6605433147295, 7.6604619095455, "", R"(
        image = { random = "normal", shape = [520, 64], seed = 1 }
        text = { random = "normal", shape = [520, 64], seed = 2 }
        logit_scale = 0.3
        logit_bias = -10)"},

      {"conv3d", "3 x 3 x 3 in many tiles", 9.2090461243132, 9.2096614375916, "3MB", R"(
        x = { random = "normal", shape = [1, 32, 5, 14, 18], seed = 1 }
        weight = { random = "normal", shape = [32, 32, 3, 3, 3], seed = 2 }
        bias = { random = "normal", shape = [32], seed = 3 }
        padding = 1)"},
      {"conv3d", "ragged, causal and replicated", 8.4749263296311, 8.4806073331003, "", R"(
        x = { random = "normal", shape = [2, 6, 3, 9, 37], seed = 1 }
        weight = { random = "normal", shape = [10, 3, 3, 3, 3], seed = 2 }
        groups = 2
        padding = 1
        padding_mode = "replicate"
        causal = true)"},
      {"conv3d", "strided", 9.5467492254668, 9.5449660301490, "", R"(
        x = { random = "normal", shape = [2, 16, 5, 17, 24], seed = 1 }
        weight = { random = "normal", shape = [24, 16, 3, 3, 3], seed = 2 }
        bias = { random = "normal", shape = [24], seed = 3 }
        stride = 2
        padding = 1)"},
      {"conv3d", "depthwise", 6.6899539844747, 6.6848669416918, "", R"(
        x = { random = "normal", shape = [1, 16, 4, 20, 36], seed = 1 }
        weight = { random = "normal", shape = [16, 1, 3, 3, 3], seed = 2 }
        groups = 16
        padding = 1)"},
      {"conv3d", "dilated", 6.6296496200500, 6.6320102064111, "", R"(
        x = { random = "normal", shape = [1, 8, 3, 15, 21], seed = 1 }
        weight = { random = "normal", shape = [8, 8, 1, 3, 5], seed = 2 }
        dilation = [1, 2, 1]
        padding = [0, 1, 2])"},
      {"conv3d", "pointwise", 8.1101021376496, 8.1124029051971, "", R"(
        x = { random = "normal", shape = [2, 64, 2, 12, 16], seed = 1 }
        weight = { random = "normal", shape = [40, 64, 1, 1, 1], seed = 2 }
        bias = { random = "normal", shape = [40], seed = 3 })"},

      {"knn", "many tiles", 19.5730340949587, 19.5877600150464, "2MB", R"(
        queries = { random = "normal", shape = [150, 64], seed = 1 }
        train = { random = "normal", shape = [6000, 64], seed = 2 }
        k = 10)"},
      {"knn", "ragged distances", 19.7659627826890, 19.7992922324257, "", R"(
        queries = { random = "uniform", shape = [37, 45], seed = 1 }
        train = { random = "uniform", shape = [45, 3001], seed = 2 }
        train_transposed = true
        metric = "l2"
        k = 70)"},
      {"knn", "few queries", 10.7298484738987, 10.7297272502079, "", R"(
        queries = { random = "normal", shape = [3, 256], seed = 1 }
        train = { random = "normal", shape = [2048, 256], seed = 2 }
        metric = "cosine"
        k = 1)"},

      {"disco_conv", "wide arcs", 6.6438877924979, 6.6449736886653, "", R"(
        x = { random = "normal", shape = [1, 8, 25, 96], seed = 1 }
        weight = { random = "normal", shape = [8, 8, 5], seed = 2 }
        bias = { random = "normal", shape = [8], seed = 3 }
        kernel_shape = [3, 4]
        theta_cutoff = 0.4)"},
      {"disco_conv", "many channels in many tiles", 8.5848974791133, 8.5851263712161, "1MB", R"(
        x = { random = "normal", shape = [2, 32, 24, 48], seed = 1 }
        weight = { random = "normal", shape = [32, 32, 4], seed = 2 }
        kernel_shape = 2
        basis = "harmonic"
        theta_cutoff = 0.2)"},
      {"disco_conv", "ragged, to a coarser grid", 5.0864316444335, 5.0888799032577, "", R"(
        x = { random = "normal", shape = [3, 6, 33, 70], seed = 1 }
        weight = { random = "normal", shape = [10, 3, 6], seed = 2 }
        groups = 2
        out_shape = [16, 35]
        grid_out = "legendre_gauss"
        kernel_shape = 3
        basis = "zernike")"},
      {"disco_conv", "transposed", 5.1933557036946, 5.1950583858415, "", R"(
        x = { random = "normal", shape = [1, 16, 17, 36], seed = 1 }
        weight = { random = "normal", shape = [3, 16, 2], seed = 2 }
        bias = { random = "normal", shape = [3], seed = 3 }
        transpose = true
        out_shape = [33, 72]
        kernel_shape = 3)"},

      {"tiled_decode", "layers", 5.9278932566235, 5.9198005962240, "", R"(
        z = { random = "normal", shape = [1, 8, 2, 7, 9], seed = 1 }
        tile = [2, 4, 4]
        spatial_overlap = 0.25
        spatial_upsample = 2
        temporal_upsample = 2
        blend = "seamless"
        decoder = "layers"
        layer = [
          { type = "conv3d", padding = 1, weight = { random = "normal", shape = [32, 8, 3, 3, 3] }, name = "stem" },
          { type = "group_norm", groups = 8, weight = { random = "uniform", shape = [32], seed = 2 } },
          { type = "silu" },
          { type = "conv3d", padding = 1, weight = { random = "normal", shape = [32, 32, 3, 3, 3], seed = 3 } },
          { type = "add", other = "stem" },
          { type = "upsample", factor = [2, 2, 2] },
          { type = "conv3d", padding = 1, weight = { random = "normal", shape = [8, 32, 3, 3, 3], seed = 4 } },
          { type = "group_norm", groups = 2, bias = { random = "normal", shape = [8], seed = 5 } },
          { type = "silu" },
          { type = "conv3d", padding = 1, weight = { random = "normal", shape = [3, 8, 3, 3, 3], seed = 6 } },
        ])"},
      {"tiled_decode", "the reference's blend", 7.3894200945188, 7.3887642385751, "", R"(
        z = { random = "normal", shape = [1, 4, 5, 11, 14], seed = 1 }
        tile = [4, 8, 8]
        spatial_overlap = 0.25
        temporal_overlap = 0.25
        spatial_upsample = 4
        temporal_upsample = 2)"},
      {"tiled_decode", "ragged and seamless", 4.4755082342324, 4.4768885739828, "", R"(
        z = { random = "normal", shape = [2, 3, 4, 9, 13], seed = 1 }
        tile = [3, 5, 5]
        spatial_overlap = 0.4
        temporal_overlap = 0.3
        spatial_upsample = 3
        temporal_upsample = 1
        blend = "seamless")"},
      {"tiled_decode", "bytes", 8.8591469665920, 8.8566012005699, "", R"(
        z = { random = "normal", shape = [1, 3, 2, 7, 19], seed = 1 }
        tile = [2, 4, 8]
        spatial_overlap = 0.25
        spatial_upsample = 4
        temporal_upsample = 1
        output_type = "uint8")"},
      {"tiled_decode", "bytes from layers", 9.9947880431362, 9.9955292762494, "", R"(
        z = { random = "normal", shape = [2, 3, 1, 5, 43], seed = 1 }
        tile = [1, 4, 40]
        spatial_overlap = 0.25
        spatial_upsample = 2
        temporal_upsample = 1
        blend = "seamless"
        output_type = "uint8"
        decoder = "layers"
        layer = [{ type = "group_norm", groups = 1 }, { type = "upsample", factor = [1, 2, 2] }])"},
  };
}

}  // namespace shardops::run
