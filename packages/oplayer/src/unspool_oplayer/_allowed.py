"""The ops and functions that a file may name.

They compute their outputs from their inputs, and touch no file, resource, random state or Python
callback. TensorFlow's `is_stateful` flag cannot replace a list: `ReadFile` and `Abort` lack it.
"""

import functools

from unspool_oplayer import _private

_OPS = """
    Abs AccumulateNV2 Acos Acosh Add AddN AddV2 AdjustContrastv2 AdjustHue AdjustSaturation All
    Angle Any ApproximateEqual ArgMax ArgMin AsString Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D
    BandedTriangularSolve BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpace BatchToSpaceND
    BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e
    BesselY0 BesselY1 Betainc BiasAdd BiasAddV1 Bincount Bitcast BitwiseAnd BitwiseOr BitwiseXor
    BroadcastArgs BroadcastTo Bucketize Cast Ceil Cholesky ClipByValue CombinedNonMaxSuppression
    Complex ComplexAbs Concat ConcatV2 Conj ConjugateTranspose Conv2D Conv2DBackpropInput Conv3D
    Conv3DBackpropInputV2 Cos Cosh CropAndResize Cross Cumprod Cumsum CumulativeLogsumexp Dawsn
    DenseBincount DepthToSpace DepthwiseConv2dNative Diag DiagPart Digamma Dilation2D Div DivNoNan
    DynamicPartition DynamicStitch Eig Einsum Elu EnsureShape Equal Erf Erfc Erfinv EuclideanNorm
    Exp ExpandDims Expint Expm1 ExtractImagePatches ExtractVolumePatches FFT FFT2D FFT3D
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Fill Floor
    FloorDiv FloorMod FresnelCos FresnelSin FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Gather
    GatherNd GatherV2 Greater GreaterEqual HSVToRGB HistogramFixedWidth IFFT IFFT2D IFFT3D IRFFT
    IRFFT2D IRFFT3D Identity IdentityN Igamma Igammac Imag ImageProjectiveTransformV2
    ImageProjectiveTransformV3 InTopK InTopKV2 Inv Invert InvertPermutation IsFinite IsInf IsNan
    L2Loss LRN LeakyRelu LeftShift Less LessEqual Lgamma LinSpace Log Log1p LogMatrixDeterminant
    LogSoftmax LogicalAnd LogicalNot LogicalOr LowerBound Lu MatMul MatrixBandPart
    MatrixDeterminant MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2
    MatrixDiagV3 MatrixInverse MatrixLogarithm MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3
    MatrixSolve MatrixSolveLs MatrixSquareRoot MatrixTriangularSolve Max MaxPool MaxPool3D
    MaxPoolV2 MaxPoolWithArgmax Maximum Mean Min Minimum MirrorPad Mod Mul MulNoNan Ndtri Neg
    NextAfter NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    NotEqual NthElement OneHot OnesLike Pack Pad PadV2 Polygamma PopulationCount Pow Prod Qr RFFT
    RFFT2D RFFT3D RGBToHSV Range Rank Real RealDiv Reciprocal Relu Relu6 Reshape ResizeArea
    ResizeBicubic ResizeBilinear ResizeNearestNeighbor Reverse ReverseSequence ReverseV2 RightShift
    Rint Roll Round Rsqrt ScaleAndTranslate ScatterNd SegmentMax SegmentMean SegmentMin SegmentProd
    SegmentSum Select SelectV2 SelfAdjointEigV2 Selu Shape ShapeN Sigmoid Sign Sin Sinh Size Slice
    Snapshot Softmax SoftmaxCrossEntropyWithLogits Softplus Softsign SpaceToBatch SpaceToBatchND
    SpaceToDepth SparseSoftmaxCrossEntropyWithLogits SparseToDense Spence Split SplitV Sqrt Square
    SquaredDifference Squeeze StopGradient StridedSlice StringToHashBucketFast StringToNumber Sub
    Sum Svd Tan Tanh TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub
    TensorScatterUpdate Tile TopKV2 Transpose TridiagonalMatMul TridiagonalSolve TruncateDiv
    TruncateMod Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 Unpack UnravelIndex
    UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum UpperBound Where
    Xdivy Xlog1py Xlogy ZerosLike Zeta
"""

# By prefix. The `compat.v1` function of the same name is allowed too.
_FUNCTIONS = {
    "": """
        argsort batch_to_space bitcast boolean_mask broadcast_dynamic_shape broadcast_to cast
        clip_by_global_norm clip_by_norm clip_by_value concat convert_to_tensor dynamic_partition
        dynamic_stitch einsum ensure_shape expand_dims extract_volume_patches eye fill gather
        gather_nd histogram_fixed_width histogram_fixed_width_bins identity identity_n linspace
        meshgrid norm one_hot ones ones_like pad range rank realdiv repeat reshape reverse
        reverse_sequence roll scatter_nd searchsorted sequence_mask shape shape_n size slice sort
        space_to_batch space_to_batch_nd split squeeze stack stop_gradient strided_slice
        tensor_scatter_nd_add tensor_scatter_nd_max tensor_scatter_nd_min tensor_scatter_nd_sub
        tensor_scatter_nd_update tensordot tile transpose truncatediv truncatemod unique
        unique_with_counts unravel_index unstack where zeros zeros_like
    """,
    "__operators__.": "add eq getitem ne ragged_getitem",
    "bitwise.": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
    "compat.v1.": """
        arg_max arg_min batch_gather batch_to_space_nd div floor_div image.extract_image_patches
        image.resize_area image.resize_bicubic image.resize_bilinear image.resize_image_with_pad
        image.resize_images image.resize_nearest_neighbor nn.depthwise_conv2d_native
        nn.fused_batch_norm nn.softmax_cross_entropy_with_logits_v2 nn.space_to_batch nn.xw_plus_b
        to_double to_float to_int32 to_int64
    """,
    "dtypes.": "complex saturate_cast",
    "image.": """
        adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation central_crop
        combined_non_max_suppression convert_image_dtype crop_and_resize crop_to_bounding_box
        extract_patches flip_left_right flip_up_down grayscale_to_rgb hsv_to_rgb image_gradients
        non_max_suppression non_max_suppression_padded non_max_suppression_with_scores
        pad_to_bounding_box per_image_standardization psnr resize resize_with_crop_or_pad
        resize_with_pad rgb_to_grayscale rgb_to_hsv rgb_to_yiq rgb_to_yuv rot90 sobel_edges ssim
        ssim_multiscale total_variation transpose yiq_to_rgb yuv_to_rgb
    """,
    "keras.backend.": """
        abs all any argmax argmin batch_dot batch_flatten batch_normalization bias_add
        binary_crossentropy cast cast_to_floatx categorical_crossentropy clip concatenate conv1d
        conv2d conv2d_transpose conv3d cos ctc_batch_cost ctc_label_dense_to_sparse cumprod cumsum
        depthwise_conv2d dot elu equal exp expand_dims flatten gather greater greater_equal
        hard_sigmoid l2_normalize less less_equal log max maximum mean min minimum not_equal
        one_hot ones_like permute_dimensions pool2d pool3d pow prod relu repeat repeat_elements
        reshape resize_images resize_volumes reverse round separable_conv2d shape sigmoid sign sin
        softmax softplus softsign sparse_categorical_crossentropy spatial_2d_padding
        spatial_3d_padding sqrt square squeeze stack std stop_gradient sum switch tanh
        temporal_padding tile transpose var zeros_like
    """,
    "linalg.": """
        adjoint band_part cholesky cholesky_solve cross det diag diag_part eig eigh eigvals
        eigvalsh expm global_norm inv logdet logm lstsq lu lu_solve matmul matrix_rank
        matrix_transpose matvec normalize pinv qr set_diag slogdet solve sqrtm svd tensor_diag
        tensor_diag_part trace triangular_solve tridiagonal_matmul tridiagonal_solve
    """,
    "math.": """
        abs accumulate_n acos acosh add add_n angle argmax argmin asin asinh atan atan2 atanh
        bessel_i0 bessel_i0e bessel_i1 bessel_i1e betainc bincount ceil confusion_matrix conj cos
        cosh count_nonzero cumprod cumsum cumulative_logsumexp digamma divide divide_no_nan equal
        erf erfc erfcinv erfinv exp expm1 floor floordiv floormod greater greater_equal igamma
        igammac imag in_top_k invert_permutation is_finite is_inf is_nan l2_normalize lbeta less
        less_equal lgamma log log1p log_sigmoid logical_and logical_not logical_or logical_xor
        maximum minimum multiply multiply_no_nan ndtri negative nextafter not_equal polygamma
        polyval pow real reciprocal reciprocal_no_nan reduce_all reduce_any reduce_euclidean_norm
        reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_std reduce_sum
        reduce_variance rint round rsqrt scalar_mul segment_max segment_mean segment_min
        segment_prod segment_sum sigmoid sign sin sinh softplus sqrt square squared_difference
        subtract tan tanh top_k truediv unsorted_segment_max unsorted_segment_mean
        unsorted_segment_min unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum
        xdivy xlog1py xlogy zero_fraction zeta
    """,
    "math.special.": """
        bessel_j0 bessel_j1 bessel_k0 bessel_k0e bessel_k1 bessel_k1e bessel_y0 bessel_y1 dawsn
        expint fresnel_cos fresnel_sin spence
    """,
    "nn.": """
        atrous_conv2d atrous_conv2d_transpose avg_pool avg_pool1d avg_pool2d avg_pool3d
        batch_normalization bias_add conv1d conv1d_transpose conv2d conv2d_transpose conv3d
        conv3d_transpose conv_transpose convolution crelu ctc_loss depth_to_space depthwise_conv2d
        dilation2d elu embedding_lookup erosion2d gelu l2_loss leaky_relu
        local_response_normalization log_poisson_loss log_softmax max_pool max_pool1d max_pool2d
        max_pool3d max_pool_with_argmax moments normalize_moments pool relu relu6 selu
        separable_conv2d sigmoid_cross_entropy_with_logits silu softmax
        softmax_cross_entropy_with_logits softsign space_to_depth
        sparse_softmax_cross_entropy_with_logits weighted_cross_entropy_with_logits
        weighted_moments
    """,
    "quantization.": """
        fake_quant_with_min_max_args fake_quant_with_min_max_vars
        fake_quant_with_min_max_vars_per_channel
    """,
    "ragged.": "boolean_mask range row_splits_to_segment_ids segment_ids_to_row_splits stack",
    "signal.": """
        dct fft fft2d fft3d fftshift frame hamming_window hann_window idct ifft ifft2d ifft3d
        ifftshift inverse_mdct inverse_stft irfft irfft2d irfft3d linear_to_mel_weight_matrix mdct
        mfccs_from_log_mel_spectrograms overlap_and_add rfft rfft2d rfft3d stft
    """,
    "sparse.": "from_dense to_dense",
    "strings.": """
        as_string bytes_split join length lower ngrams reduce_join regex_full_match regex_replace
        split strip substr to_hash_bucket to_hash_bucket_fast to_number unicode_decode
        unicode_split upper
    """,
}

# Of ragged and sparse tensors.
_MEMBERS = """
    bounding_shape dense_shape flat_values from_nested_row_lengths from_nested_row_splits
    from_nested_value_rowids from_row_lengths from_row_limits from_row_splits from_row_starts
    from_sparse from_tensor from_uniform_row_length from_value_rowids indices merge_dims
    nested_row_lengths nested_row_splits nested_value_rowids nrows row_lengths row_limits
    row_splits row_starts to_sparse to_tensor value_rowids values with_flat_values
    with_row_splits_dtype with_values
"""

PURE_OPS = frozenset(_OPS.split())
PURE_MEMBERS = frozenset(_MEMBERS.split())
PURE_FUNCTIONS = frozenset(
    prefix + name for prefix, names in _FUNCTIONS.items() for name in names.split()
)

OPT_IN = "If you trust the file, load it with safe_mode=False."


def is_pure_op(name: str) -> bool:
    """Whether a file may name this raw op: its outputs depend on its inputs, and it has no effect.

    Example:
        >>> is_pure_op("Erfinv"), is_pure_op("ReadFile")
        (True, False)
    """
    return isinstance(name, str) and name in PURE_OPS


def is_pure_function(name: str) -> bool:
    """Whether a file may name the function `tf.<name>`, under this or another of its names."""
    if name.startswith("raw_ops."):
        return is_pure_op(name.removeprefix("raw_ops."))
    return id(_private.function_named(name)) in _pure_function_ids()


@functools.cache
def _pure_function_ids() -> frozenset[int]:
    names = (prefix + name for name in PURE_FUNCTIONS for prefix in ("", "compat.v1."))
    return frozenset(id(f) for f in map(_private.function_named, names) if f is not None)
