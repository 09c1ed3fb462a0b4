# Made by: python -c 'import shardops; print(shardops._schemas.stub())'

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from shardops._arrays import Outputs as Outputs

__version__: str

def siglip_loss(
    *,
    image: ArrayLike,
    text: ArrayLike,
    logit_scale: float,
    logit_bias: float = ...,
    normalize: bool = ...,
    gradients: bool = ...,
    precision: str | None = ...,
    kernel: str = ...,
    workspace: str | int | None = ...,
    tf32: bool = ...,
    comm: Any = ...,
) -> Outputs:
    """The sigmoid loss of SigLIP over all pairs of N images and N texts, with its gradients.

    Args:
        image: image features [N, D] (tensor; required)
        text: text features [N, D]; row i matches image i (tensor; required)
        logit_scale: multiplies each dot product (the scale itself, not its logarithm) (real; required)
        logit_bias: is added to each scaled dot product (real; 0.0)
        normalize: scale every row to unit length first (true or false; false)
        gradients: also give grad_image, grad_text, grad_scale and grad_bias (true or false; false)
        precision: the type of the operands; bfloat16 is summed in float32 (one of float32, float64, bfloat16;
            float64 if the first array is, and else float32)
        kernel: simd is for hosts; team is for GPUs, and also runs on a host (one of auto, simd, team; "auto")
        workspace: what a rank may spend on a step's temporaries (size, such as "8GiB"; 4 GiB on a GPU, and 160 to
            512 MB on a host; less if the step would not fit)
        tf32: let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders (true or false; false)
        comm: an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs

    Raises:
        ValueError: for bad input, on every rank
    """

def conv3d(
    *,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = ...,
    stride: int | Sequence[int] = ...,
    padding: int | Sequence[int] = ...,
    dilation: int | Sequence[int] = ...,
    groups: int = ...,
    padding_mode: str = ...,
    causal: bool = ...,
    algorithm: str = ...,
    activation: str = ...,
    partition: str = ...,
    grad_y: ArrayLike | None = ...,
    precision: str | None = ...,
    kernel: str = ...,
    workspace: str | int | None = ...,
    tf32: bool = ...,
    comm: Any = ...,
) -> Outputs:
    """3-D convolution, as torch.nn.functional.conv3d; makes y [B, O, T', H', W'].

    Args:
        x: the input, [B, C, T, H, W] (tensor; required)
        weight: the filters, [O, C/groups, kt, kh, kw] (tensor; required)
        bias: added to each output channel, [O] (tensor; none)
        stride: the step between outputs along T, H and W (1 or 3 integers >= 1; 1)
        padding: samples added at both ends of T, H and W (1 or 3 integers >= 0; 0)
        dilation: the step between a filter's taps along T, H and W (1 or 3 integers >= 1; 1)
        groups: independent groups of channels; C for a depthwise convolution (integer >= 1; 1)
        padding_mode: what the padding holds: zeros, or the nearest sample (one of zeros, replicate; "zeros")
        causal: pad time in front only, by dilation * (kt - 1), in place of its padding (true or false; false)
        algorithm: winograd needs a 3 x 3 x 3 kernel with stride and dilation 1 (one of auto, direct, winograd;
            "auto")
        activation: applied to y, after the bias; gelu is the exact one, by erf (one of none, relu, gelu, silu;
            "none")
        partition: what the ranks split; auto takes samples first, and then the cheapest (one of auto,
            input_channels, output_channels, space, batch; "auto")
        grad_y: the gradient of y, of its shape; adds the outputs grad_x, grad_weight and, with a bias, grad_bias
            (tensor; no gradients)
        precision: the type of the operands; bfloat16 is summed in float32 (one of float32, float64, bfloat16;
            float64 if the first array is, and else float32)
        kernel: simd is for hosts; team is for GPUs, and also runs on a host (one of auto, simd, team; "auto")
        workspace: what a rank may spend on a step's temporaries (size, such as "8GiB"; 4 GiB on a GPU, and 160 to
            512 MB on a host; less if the step would not fit)
        tf32: let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders (true or false; false)
        comm: an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs

    Raises:
        ValueError: for bad input, on every rank
    """

def knn(
    *,
    queries: ArrayLike,
    train: ArrayLike,
    train_transposed: bool = ...,
    k: int,
    metric: str = ...,
    exclude_self: bool = ...,
    labels: ArrayLike | None = ...,
    vote_k: int | Sequence[int] | None = ...,
    temperature: float = ...,
    query_labels: ArrayLike | None = ...,
    precision: str | None = ...,
    kernel: str = ...,
    workspace: str | int | None = ...,
    tf32: bool = ...,
    comm: Any = ...,
) -> Outputs:
    """Exact k nearest neighbours, and a weighted vote on their labels. Outputs: scores, ids and labels [Q, k],
    predictions [votes, Q], top1 and top5 [votes].

    Args:
        queries: [Q, D] (tensor; required)
        train: [N, D], the rows to search (tensor; required)
        train_transposed: train is [D, N] (true or false; false)
        k: neighbours for each query, at most N (integer >= 1; required)
        metric: what scores a pair; l2 is the squared distance, and its lowest is the best (one of inner_product,
            cosine, l2; "inner_product")
        exclude_self: query i never finds train row i; Q must equal N, and k be less (true or false; false)
        labels: [N] or [1, N], whole numbers: the train rows' labels (tensor; none)
        vote_k: holds a vote among each of these numbers of neighbours, none above k (an integer or a list of
            integers >= 1; no vote)
        temperature: a voter weighs exp(score / temperature), or exp(-score / temperature) for l2 (real > 0; 0.07)
        query_labels: [Q], the queries' true labels, for each vote's top1 and top5 (tensor; none)
        precision: the type of the operands; bfloat16 is summed in float32 (one of float32, float64, bfloat16;
            float64 if the first array is, and else float32)
        kernel: simd is for hosts; team is for GPUs, and also runs on a host (one of auto, simd, team; "auto")
        workspace: what a rank may spend on a step's temporaries (size, such as "8GiB"; 4 GiB on a GPU, and 160 to
            512 MB on a host; less if the step would not fit)
        tf32: let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders (true or false; false)
        comm: an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs

    Raises:
        ValueError: for bad input, on every rank
    """

def disco_conv(
    *,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = ...,
    groups: int = ...,
    out_shape: Sequence[int] | None = ...,
    transpose: bool = ...,
    kernel_shape: int | Sequence[int] | None = ...,
    basis: str = ...,
    norm: str = ...,
    grid_in: str = ...,
    grid_out: str = ...,
    theta_cutoff: float | None = ...,
    psi_indices: ArrayLike | None = ...,
    psi_values: ArrayLike | None = ...,
    ranks: Sequence[int] | None = ...,
    algorithm: str = ...,
    activation: str = ...,
    grad_y: ArrayLike | None = ...,
    precision: str | None = ...,
    kernel: str = ...,
    workspace: str | int | None = ...,
    tf32: bool = ...,
    comm: Any = ...,
) -> Outputs:
    """Discrete-continuous convolution of fields on the sphere. Output: y [B, O, H', W'].

    Args:
        x: the fields [B, C, H, W], north first (tensor; required)
        weight: [O, C / groups, K] (tensor; required)
        bias: [O] (tensor; none)
        groups: how many groups the channels fall into (integer >= 1; 1)
        out_shape: [H', W']; W' divides W, or with transpose W divides W' (2 integers >= 1; [H, W])
        transpose: the transposed layer, from a coarse grid to a fine one (true or false; false)
        kernel_shape: the size of the basis from which psi is built: one integer or two (an integer or a list of
            integers >= 1; psi is given)
        basis: the functions that a filter is a sum of (one of piecewise_linear, harmonic, morlet, zernike,
            fourier_bessel; "piecewise_linear")
        norm: what each of them is divided by (one of nodal, mean, support, geometric, modal, none; "nodal")
        grid_in: the latitudes of x (one of equiangular, legendre_gauss, lobatto, equiangular_trapezoidal,
            cell_centred; "equiangular")
        grid_out: the latitudes of y (one of equiangular, legendre_gauss, lobatto, equiangular_trapezoidal,
            cell_centred; "equiangular")
        theta_cutoff: the filters' radius, in radians (real > 0; the largest gap between the latitudes of y, or
            with transpose of x)
        psi_indices: a given psi [3, nnz]: rows k, t and h * W + w, or with transpose k, h and t * W' + w (tensor;
            psi is built)
        psi_values: its values [nnz]; repeats add (tensor; psi is built)
        ranks: the grid of ranks, [polar, azimuth], that shares a sample; further such grids take other samples (2
            integers >= 1; samples are split first, and the ranks left over for the least work and traffic)
        algorithm: which of the two sums comes first (one of auto, filters_first, weights_first; "auto")
        activation: applied to y, after the bias; gelu is the exact one, by erf (one of none, relu, gelu, silu;
            "none")
        grad_y: the gradient of y, of its shape; adds the outputs grad_x, grad_weight and, with a bias, grad_bias
            (tensor; no gradients)
        precision: the type of the operands; bfloat16 is summed in float32 (one of float32, float64, bfloat16;
            float64 if the first array is, and else float32)
        kernel: simd is for hosts; team is for GPUs, and also runs on a host (one of auto, simd, team; "auto")
        workspace: what a rank may spend on a step's temporaries (size, such as "8GiB"; 4 GiB on a GPU, and 160 to
            512 MB on a host; less if the step would not fit)
        tf32: let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders (true or false; false)
        comm: an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs

    Raises:
        ValueError: for bad input, on every rank
    """

def tiled_decode(
    *,
    z: ArrayLike,
    tile: Sequence[int] | None = ...,
    spatial_overlap: float = ...,
    temporal_overlap: float = ...,
    spatial_upsample: int | None = ...,
    temporal_upsample: int | None = ...,
    sr_ratio: int = ...,
    first_frame_as_image: bool = ...,
    blend: str = ...,
    output_type: str = ...,
    decoder: str = ...,
    checkpoint: str | PathLike[str] | None = ...,
    unscale: bool = ...,
    layer: Sequence[Mapping[str, Any]] | None = ...,
    precision: str | None = ...,
    kernel: str = ...,
    workspace: str | int | None = ...,
    tf32: bool = ...,
    comm: Any = ...,
) -> Outputs:
    """A video latent decoded in overlapping tiles, which are blended into one video, or by a checkpoint as a whole.

    Args:
        z: the latent, [B, C, T, H, W] (tensor; required)
        tile: a tile's sides along T, H and W, in latent samples (3 integers >= 1; required; a checkpoint decodes
            untiled)
        spatial_overlap: the share of a tile that the next one along H or W covers too (real >= 0 and < 1; 0.0)
        temporal_overlap: the same along T (real >= 0 and < 1; 0.0)
        spatial_upsample: how much the decoder enlarges H and W (integer >= 1; required; a checkpoint has its own)
        temporal_upsample: how much the decoder enlarges T (integer >= 1; required; a checkpoint has its own)
        sr_ratio: multiplies spatial_upsample (integer >= 1; 1)
        first_frame_as_image: makes tiles one frame longer (true or false; false)
        blend: reference has the PyTorch program's roundings, sizes and steps at tile corners; diffusers is a
            checkpoint's own (one of reference, seamless, diffusers; "reference")
        output_type: the type of the video; float64 needs a float64 run, and uint8 is 127.5 (v + 1) (one of
            bfloat16, float32, float64, uint8; "bfloat16")
        decoder: trilinear enlarges the first three channels; layers runs the [[step.layer]] list; checkpoint is a
            trained model (one of trilinear, layers, checkpoint; "trilinear")
        checkpoint: the model's config.json and safetensors (folder; none)
        unscale: first undoes the diffusion model's scaling of z, as the checkpoint gives it (true or false;
            false)
        layer: the layers of the decoder, in order (list of tables; none)
        precision: the type of the operands; bfloat16 is summed in float32 (one of float32, float64, bfloat16;
            float64 if the first array is, and else float32)
        kernel: simd is for hosts; team is for GPUs, and also runs on a host (one of auto, simd, team; "auto")
        workspace: what a rank may spend on a step's temporaries (size, such as "8GiB"; 4 GiB on a GPU, and 160 to
            512 MB on a host; less if the step would not fit)
        tf32: let GPUs round float32 operands to TF32 in conv3d, disco_conv and decoders (true or false; false)
        comm: an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs

    Raises:
        ValueError: for bad input, on every rank
    """
