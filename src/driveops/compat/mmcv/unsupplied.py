"""The entry points that mmcv's Python asks for and that raise."""

_NAMES = """
    active_rotated_filter_backward active_rotated_filter_forward bbox_overlaps bezier_align_backward
    bezier_align_forward bias_act carafe_naive_backward carafe_naive_forward chamfer_distance_backward
    chamfer_distance_forward contour_expand convex_giou convex_iou correlation_backward correlation_forward
    diff_iou_rotated_sort_vertices_forward filtered_lrelu filtered_lrelu_act_ fused_bias_leakyrelu
    get_indice_pairs_4d_forward min_area_polygons nms_quadri points_in_polygons_forward prroi_pool_backward
    prroi_pool_coor_backward prroi_pool_forward psamask_backward psamask_forward riroi_align_rotated_backward
    riroi_align_rotated_forward rotated_feature_align_backward rotated_feature_align_forward softmax_focal_loss_backward
    softmax_focal_loss_forward tin_shift_backward tin_shift_forward upfirdn2d
"""
UNSUPPLIED = frozenset(_NAMES.split())
