"""The step that feeds tensor cores straight from global memory."""
