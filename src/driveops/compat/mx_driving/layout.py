"""Which names each module of `mx_driving` has. A name with a capital first letter in `ops` is an autograd function."""

FILES = {
    "ops.npu_deformable_aggregation": "deformable_aggregation npu_deformable_aggregation AdsDeformableAggregation",
    "ops.deform_conv2d": "deform_conv2d DeformConv2dFunction",
    "ops.modulated_deform_conv2d": "modulated_deform_conv2d ModulatedDeformConv2dFunction",
    "ops.multi_scale_deformable_attn": "multi_scale_deformable_attn MultiScaleDeformableAttnFunction "
    "npu_multi_scale_deformable_attn_function",
    "ops.geometric_kernel_attention": "geometric_kernel_attention GeometricKernelAttentionFunc",
    "ops.bev_pool": "bev_pool BEVPool",
    "ops.bev_pool_v2": "bev_pool_v2 BEVPoolV2",
    "ops.bev_pool_v3": "bev_pool_v3 BEVPoolV3",
    "ops.voxel_pooling_train": "npu_voxel_pooling_train AdsVoxelPoolingFunction",
    "ops.grid_sampler2d_v2": "grid_sampler2d_v2 GridSampler2dV2Function",
    "ops.grid_sampler3d_v1": "grid_sampler3d_v1 GridSamplerFunction",
    "ops.roi_align_rotated": "roi_align_rotated RoIAlignRotatedFunction",
    "ops.border_align": "border_align BorderAlignFunction",
    "ops.pixel_group": "pixel_group PixelGroupFunction",
    "ops.voxelization": "voxelization",
    "modules.voxelization": "Voxelization",
    "ops.npu_dynamic_scatter": "dynamic_scatter npu_dynamic_scatter DynamicScatterFunction",
    "modules.sparse_conv": "SparseConv3d SubMConv3d SparseInverseConv3d SparseConvolution",
    "modules.sparse_modules": "SparseModule SparseSequential SparseConvTensor ToDense RemoveGrid is_spconv_module",
    "modules.sparse_structure": "SparseConvTensor scatter_nd",
    "ops.furthest_point_sampling": "furthest_point_sampling npu_furthest_point_sampling",
    "ops.furthest_point_sampling_with_dist": "furthest_point_sample_with_dist",
    "ops.three_interpolate": "three_interpolate ThreeInterpolateFunction",
    "ops.group_points": "group_points npu_group_points AdsGroupPoints",
    "ops.boxes_overlap_bev": "boxes_overlap_bev npu_boxes_overlap_bev boxes_iou_bev",
    "ops.box_iou": "box_iou_rotated box_iou_quadri",
    "ops.rotated_iou": "npu_rotated_iou",
    "ops.rotated_overlaps": "npu_rotated_overlaps",
    "ops.diff_iou_rotated": "diff_iou_rotated_2d DiffIouRotated",
    "ops.nms3d": "nms3d npu_nms3d",
    "ops.nms3d_normal": "nms3d_normal npu_nms3d_normal",
    "ops.nms3d_on_sight": "nms3d_on_sight npu_nms3d_on_sight",
    "ops.npu_points_in_box": "points_in_box npu_points_in_box",
    "ops.npu_points_in_box_all": "points_in_boxes_all npu_points_in_box_all",
    "ops.roiaware_pool3d": "roiaware_pool3d RoIAwarePool3dFunction",
    "modules.roi_point_pool_3d": "RoIPointPool3d",
    "ops.fused_bias_leaky_relu": "npu_fused_bias_leaky_relu",
    "ops.scatter_max": "scatter_max ScatterMaxFunction",
    "ops.sparse_functional": "indice_subm_conv SubMConvFunction",
    "ops.hypot": "hypot Hypot",
    "ops.npu_fake_tensor_quant": "npu_fake_tensor_quant npu_fake_tensor_quant_inplace npu_fake_tensor_quant_with_axis",
}
# Each of these is in the file of its own name.
OWN_FILES = """
    unique_voxel knn three_nn assign_score_withk radius cylinder_query roipoint_pool3d npu_add_relu npu_max_pool2d
    scatter_add scatter_mean sigmoid_focal_loss npu_batch_matmul npu_index_select npu_unique graph_softmax
    npu_gaussian npu_draw_gaussian_to_heatmap npu_assign_target_of_single_head cal_anchors_heading cartesian_to_frenet
"""
LEGACY = {
    "fused": """npu_deformable_aggregation deform_conv2d DeformConv2dFunction modulated_deform_conv2d
        ModulatedDeformConv2dFunction multi_scale_deformable_attn MultiScaleDeformableAttnFunction
        npu_multi_scale_deformable_attn_function npu_add_relu npu_max_pool2d npu_fused_bias_leaky_relu""",
    "point": """bev_pool bev_pool_v2 bev_pool_v3 npu_voxel_pooling_train voxelization Voxelization npu_dynamic_scatter
        furthest_point_sampling npu_furthest_point_sampling furthest_point_sample_with_dist group_points
        npu_group_points""",
    "detection": """roi_align_rotated border_align pixel_group boxes_overlap_bev npu_boxes_overlap_bev box_iou_quadri
        npu_rotated_iou npu_rotated_overlaps nms3d npu_nms3d nms3d_normal npu_nms3d_normal roiaware_pool3d""",
    "common": "knn three_nn three_interpolate assign_score_withk hypot scatter_mean scatter_max",
    "preprocess": "npu_points_in_box points_in_boxes_all npu_points_in_box_all roipoint_pool3d RoIPointPool3d",
    "spconv": "SparseConv3d SubMConv3d SparseInverseConv3d SparseConvolution SparseModule SparseSequential "
    "SparseConvTensor",
}
DATASET = """
    DynamicDataset UniformBucketingDynamicDataset CapacityBucketingDynamicDataset PointCloudDynamicDataset
    AgentDynamicDataset DynamicSampler DynamicDistributedSampler ReplicasDistributedSampler AgentDynamicBatchSampler
    DynamicBatchSampler AgentDynamicBatchDataLoader Collater balanced_resize BalancedRandomResize
    get_voxel_number_from_mean_vfe
"""
DATASET_FILES = """
    point_dataset agent_dataset utils utils.dynamic_dataset utils.dynamic_sampler utils.dynamic_transforms
"""
PATCHER = """
    Patcher BasePatch Patch AtomicPatch RegistryPatch LegacyPatch PatchStatus PatchResult PatchError default_patcher
    replace_with with_imports patcher_logger configure_patcher_logging set_patcher_log_level
    get_version check_version mmcv_version is_mmcv_v1x is_mmcv_v2x ensure_mmcv_version patch_mmcv_version
    MultiScaleDeformableAttention MSDA DeformConv ModulatedDeformConv SparseConv3D Voxelization Stream DDP
    OptimizerHooks OptimizerWrapper PseudoSampler ResNetAddRelu ResNetMaxPool ResNetFP16 NuScenesDataset NuScenesMetric
    NuScenes NumpyCompat TensorIndex BatchMatmul TorchScatter
    PatcherBuilder LegacyPatcherBuilder LegacyPatchWrapper default_patcher_builder
    msda dc mdc spconv3d stream ddp optimizer_hooks optimizer_wrapper index batch_matmul numpy_type pseudo_sampler
    resnet_add_relu resnet_maxpool resnet_fp16 nuscenes_dataset nuscenes_metric scatter
    _ALL_PATCH_CLASSES _DEFAULT_PATCH_CLASSES _LEGACY_NAME_TO_CLASS
"""
PATCHER_FILES = """
    patch patcher legacy patcher_logger reporting version
    mmcv_patch mmengine_patch mmdet_patch mmdet3d_patch numpy_patch torch_patch torch_scatter_patch
"""
PATCHER_AT_THE_TOP = ["default_patcher_builder", "patch_mmcv_version"]
EXTENSION = """
    point_to_voxel voxel_to_point unique_voxel npu_bev_pool npu_bev_pool_backward npu_bev_pool_v2
    npu_bev_pool_v2_backward sigmoid_focal_loss sigmoid_focal_loss_backward
"""


def modules() -> dict[str, list[str]]:
    files = FILES | {f"ops.{name}": name for name in OWN_FILES.split()}
    packages = _package("dataset", DATASET_FILES, DATASET) | _package("patcher", PATCHER_FILES, PATCHER)
    below = files | LEGACY | packages | {"ops": "", "modules": "", "_C": EXTENSION}
    everything = sorted({name for names in files.values() for name in names.split()}) + PATCHER_AT_THE_TOP
    return {"mx_driving": everything} | {f"mx_driving.{module}": names.split() for module, names in below.items()}


def _package(name: str, files: str, names: str) -> dict[str, str]:
    """Each of its files has all of its names, since releases have moved them about."""
    return dict.fromkeys([name, *[f"{name}.{file}" for file in files.split()]], names)
