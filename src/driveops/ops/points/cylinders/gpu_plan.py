from driveops.ops.points.gpu_plan import ball_query

cylinder_query = ball_query
