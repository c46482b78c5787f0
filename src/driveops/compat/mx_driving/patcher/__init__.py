"""`mx_driving.patcher`: a script's own patches of other libraries, and the named ones."""
