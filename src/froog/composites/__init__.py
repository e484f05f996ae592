"""Operations that are defined by others, yet stay whole, so that a back end can run each as one kernel."""
