/* What was learned, as a safetensors file: a constant header, two counts, the values, and a CRC-32 of all that. */

enum { COUNTS_BYTES = 2 * sizeof(int64_t) };
enum direction { TO_BLOCK, FROM_BLOCK, VET };

static uint32_t checksum_of(const uint8_t *bytes, size_t count) {
    uint32_t table[256], crc = ~0u;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
    }
    for (size_t i = 0; i < count; i++) crc = table[(crc ^ bytes[i]) & 255] ^ crc >> 8;
    return ~crc;
}

/* Goes through a piece from that axis on. Returns where the next one starts, or NULL if a value is not finite. */
static uint8_t *move_piece(const struct piece *piece, int axis, uint8_t *stored, uint8_t *saved, enum direction way) {
    for (size_t i = 0; saved && i < piece->shape[axis]; i++, stored += piece->strides[axis]) {
        if (axis < PIECE_AXES - 1) {
            saved = move_piece(piece, axis + 1, stored, saved, way);
            continue;
        }
        uint8_t *to = way == TO_BLOCK ? stored : saved, *from = way == TO_BLOCK ? saved : stored;
        saved += piece->value_bytes;
        if (way != VET)
            piece->value_bytes == 4 ? memcpy(to, from, 4) : memcpy(to, from, 2);
        else if ((saved[-1] & 0x7F) == 0x7F && saved[-2] & 0x80) /* float32 and bfloat16 have the same exponent */
            return NULL;
    }
    return saved;
}

/* It writes only to the side that `way` says. */
static int move_pieces(const model *m, ptrdiff_t count, const uint8_t *values, enum direction way) {
    for (ptrdiff_t i = 0; values && i < count; i++)
        values = move_piece(&pieces[i], 0, (uint8_t *)m + pieces[i].offset, (uint8_t *)values, way);
    return values != NULL;
}

static void take(model *m, const uint8_t *saved, ptrdiff_t count) {
    memcpy(&m->step, saved + SAVED_HEADER_BYTES, sizeof m->step);
    memcpy(&m->optimizer_steps, saved + SAVED_HEADER_BYTES + sizeof m->step, sizeof m->optimizer_steps);
    move_pieces(m, count, saved + SAVED_HEADER_BYTES + COUNTS_BYTES, TO_BLOCK);
    run(m, refresh_learned);
}

/* The weights hold the start of a saved buffer. It ends before the optimizer's averages if those are zeros. */
static void start_learning(model *m) { take(m, model_weights + FIRST_SAVED, FIRST_PIECES); }

int model_save(const model *m, void *buffer, size_t bytes) {
    if (!is_instance(m) || !buffer) return MODEL_BAD_POINTER;
    if (bytes < MODEL_SAVED_BYTES) return MODEL_TOO_SMALL;
    uint8_t *saved = buffer;
    memcpy(saved, model_weights + FIRST_SAVED, SAVED_HEADER_BYTES);
    memcpy(saved + SAVED_HEADER_BYTES, (int64_t[]){m->step, m->optimizer_steps}, COUNTS_BYTES);
    move_pieces(m, COUNT(pieces), saved + SAVED_HEADER_BYTES + COUNTS_BYTES, FROM_BLOCK);
    uint32_t checksum = checksum_of(saved, MODEL_SAVED_BYTES - sizeof checksum);
    memcpy(saved + MODEL_SAVED_BYTES - sizeof checksum, &checksum, sizeof checksum);
    return MODEL_NO_ERROR;
}

static int is_whole(const uint8_t *saved, size_t bytes) {
    uint32_t checksum;
    if (bytes <= sizeof checksum) return 0;
    memcpy(&checksum, saved + bytes - sizeof checksum, sizeof checksum);
    return checksum == checksum_of(saved, bytes - sizeof checksum);
}

int model_load(model *m, const void *buffer, size_t bytes) {
    if (!is_instance(m) || !buffer) return MODEL_BAD_POINTER;
    const uint8_t *saved = buffer;
    if (bytes < MODEL_SAVED_BYTES || memcmp(saved, model_weights + FIRST_SAVED, SAVED_HEADER_BYTES))
        return is_whole(saved, bytes) ? MODEL_OTHER_NETWORK : MODEL_DAMAGED;
    uint64_t counts[2];
    memcpy(counts, saved + SAVED_HEADER_BYTES, sizeof counts);
    if (!is_whole(saved, MODEL_SAVED_BYTES) || (counts[0] | counts[1]) >> 53 ||
        !move_pieces(m, COUNT(pieces), saved + SAVED_HEADER_BYTES + COUNTS_BYTES, VET))
        return MODEL_DAMAGED;
    take(m, saved, COUNT(pieces));
    return MODEL_NO_ERROR;
}
