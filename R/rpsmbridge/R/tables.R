# From data frames and matrices to files.

# Returns a named list of vectors. A matrix or nested data frame gives one per column, named as by
# data.frame(), or with the outer name alone if it has one column. List columns are omitted.
flatten_columns <- function(frame) {
  flatten_column <- function(column, name) {
    if (inherits(column, "POSIXlt")) column <- as.POSIXct(column)
    oldClass(column) <- setdiff(oldClass(column), c("AsIs", "table"))
    if (length(dim(column)) == 2) {
      indices <- seq_len(ncol(column))
      suffixes <- if (is.null(colnames(column))) indices else colnames(column)
      inner_names <- if (ncol(column) == 1) name else sprintf("%s.%s", name, suffixes)
      inner_columns <- lapply(indices, function(index) column[, index, drop = TRUE])
      return(flatten_columns(stats::setNames(inner_columns, inner_names)))
    }
    if (!is.atomic(column) || length(column) != NROW(column)) {
      return(list())
    }
    dim(column) <- NULL
    stats::setNames(list(column), name)
  }
  do.call(c, c(list(list()), unname(Map(flatten_column, frame, names(frame)))))
}

write_table <- function(frame, stem) {
  is_parquet_type <- function(column) {
    inherits(column, c("factor", "Date", "POSIXct")) ||
      class(column)[1] %in% c("numeric", "integer", "logical", "character")
  }
  if (is.data.frame(frame)) frame <- list2DF(flatten_columns(frame))
  # Value labels and 64-bit integers would change their meaning in Parquet.
  is_plain <- is.data.frame(frame) && all(vapply(frame, is_parquet_type, logical(1)))
  if (!is_plain || anyDuplicated(names(frame))) {
    saveRDS(frame, paste0(stem, ".rds"), compress = FALSE)
    return(paste0(stem, ".rds"))
  }
  columns <- lapply(frame, function(column) {
    if (is.factor(column)) {
      column <- factor(enc2utf8(as.character(column)), enc2utf8(levels(column)))
    }
    if (is.character(column)) enc2utf8(column) else column
  })
  names(columns) <- enc2utf8(names(frame))
  nanoparquet::write_parquet(list2DF(columns), paste0(stem, ".parquet"))
  paste0(stem, ".parquet")
}
