# Enough of JSON for the test vectors, so that no package is needed.
# With jsonlite installed, its read_json() gives the same lists.
read_json <- function(path) {
  text <- paste(readLines(path), collapse = " ")
  tokens <- regmatches(text, gregexpr('"[^"]*"|[][{}]|[-+.0-9eE]+', text, perl = TRUE))[[1]]
  at <- 0
  value <- function() {
    token <- tokens[at <<- at + 1]
    if (startsWith(token, '"')) return(substr(token, 2, nchar(token) - 1))
    if (!token %in% c("[", "{")) return(as.numeric(token))
    items <- list()
    while (!tokens[at + 1] %in% c("]", "}")) {
      key <- if (token == "{") value() else length(items) + 1
      items[[key]] <- value()
    }
    at <<- at + 1
    items
  }
  value()
}
