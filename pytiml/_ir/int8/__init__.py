"""Operations in int8, and the builder that emits them. Imported on first use."""
