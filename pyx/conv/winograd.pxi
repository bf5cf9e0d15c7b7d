# Winograd convolution and its weight gradient. A schedule's positions are tiles of outputs here.
#
# A task works on three blocks in scratch, each with a matrix per point:
#   patches  tiles by sources     the input
#   filters  sources by targets   the weights, or their gradient
#   tiles    tiles by targets     the output, or its delta
# The last two are cut into panels of targets. pytiml/_convolution/tiling.py chooses the sizes.

cdef public struct Blocks:
    Py_ssize_t points, taps  # along one axis
    Py_ssize_t patches, filters, tiles  # the pitch from one point to the next, in a block or one panel of it
    Py_ssize_t patches_at, filters_at, tiles_at  # in scratch, which starts with the stage
    bint pairs  # patches and filters hold pairs of sources. Only the smallest tiles round little enough for that.


cdef inline Grid at_points(const Blocks* b, real* values, Py_ssize_t pitch) noexcept nogil:
    return Grid(values, b.points * pitch, pitch)


cdef inline Py_ssize_t all_points(const Blocks* b, Py_ssize_t pitch) noexcept nogil:
    return b.points * b.points * pitch


cdef Py_ssize_t split_patches(
    const ConvSchedule* s, const Blocks* b, Box box, const real* stage, Py_ssize_t channels, real* patches
) noexcept nogil:
    """Returns the number of tiles."""
    cdef Py_ssize_t image, row, col, c, tiles = 0
    cdef Grid target, cells = Grid(NULL, s.row_pitch, s.col_pitch)
    for image in range(box.images):
        for row in range(box.rows):
            for col in range(box.cols):
                for c from 0 <= c < channels by LANES:
                    cells.values = <real*>stage + image * s.image_pitch + c
                    cells.values += row * s.rows.stride * s.row_pitch + col * s.cols.stride * s.col_pitch
                    target = at_points(b, patches + tiles * DENSE_PITCH + c, b.patches)
                    if b.pairs and HAS_PAIRS:
                        target.values -= c // 2
                        transform(SPLIT_TO_PAIRS, cells, target, 4, 4)
                    elif b.points == 4:
                        transform(SPLIT, cells, target, 4, 4)
                    elif b.points == 6:
                        transform(SPLIT, cells, target, 6, 6)
                    else:
                        transform(SPLIT, cells, target, 8, 8)
                tiles += 1
    return tiles


cdef inline void transform_filter(Transform kind, const Blocks* b, Grid source, Grid target) noexcept nogil:
    if b.points == 4:
        transform(kind, source, target, 3, 4)
    elif b.points == 6:
        transform(kind, source, target, 3, 6)
    else:
        transform(kind, source, target, 5, 8)


cdef void evaluate_filters(
    const Blocks* b, const real* weights, Py_ssize_t sources, Py_ssize_t width, real* filters
) noexcept nogil:
    """From packed weights, in a panel that is `width` wide with its padding."""
    cdef Py_ssize_t source, j
    cdef Grid taps = Grid(NULL, b.taps * width, width)
    if b.pairs and HAS_PAIRS:
        evaluate_pairs(b, weights, sources, width, filters)
        return
    for source in range(sources):
        for j from 0 <= j < width by LANES:
            taps.values = <real*>weights + source * b.taps * b.taps * width + j
            transform_filter(EVALUATE_TAPS, b, taps, at_points(b, filters + source * width + j, b.filters))


cdef void evaluate_pairs(
    const Blocks* b, const real* weights, Py_ssize_t sources, Py_ssize_t width, real* filters
) noexcept nogil:
    cdef vec points[2][16]
    cdef Py_ssize_t pair, j, i
    cdef Grid taps = Grid(NULL, 3 * width, width)
    for pair in range(sources // 2):
        for j from 0 <= j < width by LANES:
            for i in range(2):
                taps.values = <real*>weights + (2 * pair + i) * 9 * width + j
                transform(EVALUATE_TAPS, taps, Grid(<real*>points[i], 4 * LANES, LANES), 3, 4)
            for i in range(16):
                vstore(filters + i * b.filters + pair * width + j, vpair(points[0][i], points[1][i]))


cdef void add_filters(
    const Blocks* b, real* filters, Py_ssize_t sources, Py_ssize_t width, real* packed
) noexcept nogil:
    """The transpose of `evaluate_filters`, which adds to a packed gradient."""
    cdef real taps[MOST_POINTS * MOST_POINTS * LANES]
    cdef Grid square = Grid(&taps[0], b.taps * LANES, LANES)
    cdef Py_ssize_t source, j, tap, count = b.taps * b.taps
    for source in range(sources):
        for j from 0 <= j < width by LANES:
            transform_filter(COMBINE_TAPS, b, at_points(b, filters + source * width + j, b.filters), square)
            for tap in range(count):
                add_values(packed + (source * count + tap) * width + j, &taps[tap * LANES], LANES)


cdef inline void exchange_tile(
    const ConvSchedule* s, const Epilogue* out, stored* map, Box one, Grid points_of, Py_ssize_t channel,
    Py_ssize_t width, Py_ssize_t size, Py_ssize_t points,
) noexcept nogil:
    """Finishes one tile of outputs into the map, or without `out`, takes one of its deltas to the points."""
    cdef vec values[16]
    cdef Py_ssize_t pixels[16]
    cdef Py_ssize_t rows = s.rows.target - one.row * size, cols = s.cols.target - one.col * size
    cdef Py_ssize_t corner = (one.image * s.rows.target + one.row * size) * s.cols.target + one.col * size
    cdef Py_ssize_t i, j, c, pixel, last = size * size - 1
    # Cells beyond the map stand for the nearest one inside. In reverse order, that one is stored last.
    cdef Grid cells = Grid(<real*>&values[last], -size * LANES, -LANES)
    for i in range(size):
        for j in range(size):
            pixel = corner + min(i, rows - 1) * s.cols.target + min(j, cols - 1)
            pixels[last - i * size - j] = pixel * s.target_channels
    for c from 0 <= c < width by LANES:
        if out:
            for i in range(size * size):
                prefetch_near(bytes_at(map + pixels[i] + channel + c))
            transform(COMBINE, points_of, cells, size, points)
            finish(out, values, map, Block(size * size, 1, &pixels[0], channel + c, width - c))
        else:
            for i in range(size * size):
                values[last - i] = vzero()
                if i // size < rows and i % size < cols:
                    values[last - i] = mload(map + pixels[last - i] + channel + c, width - c)
            transform(EVALUATE, cells, points_of, size, points)
        points_of.values += LANES


cdef void exchange_tiles(
    const ConvSchedule* s, const Blocks* b, const Epilogue* out, stored* map, Box box, real* tiles,
    Py_ssize_t channel, Py_ssize_t width,
) noexcept nogil:
    cdef Grid points_of = at_points(b, tiles, b.tiles)
    cdef Py_ssize_t image, row, col
    cdef Box one
    for image in range(box.image, box.image + box.images):
        for row in range(box.row, box.row + box.rows):
            for col in range(box.col, box.col + box.cols):
                one = Box(image, 1, row, 1, col, 1)
                if b.points == 4:
                    exchange_tile(s, out, map, one, points_of, channel, width, 2, 4)
                elif b.points == 6:
                    exchange_tile(s, out, map, one, points_of, channel, width, 4, 6)
                else:
                    exchange_tile(s, out, map, one, points_of, channel, width, 4, 8)
                points_of.values += whole_vectors(width)


cdef inline Py_ssize_t filters_offset(
    const ConvSchedule* s, const Blocks* b, Piece piece, Py_ssize_t target
) noexcept nogil:
    """Of one panel of one block, among all the transformed weights: [group][panel][block]."""
    cdef Py_ssize_t panel = piece.group * ceil_div(s.targets, s.panel) + target // s.panel
    return (panel * ceil_div(s.sources, s.block) + piece.source // s.block) * all_points(b, b.filters)


cdef public struct WinogradWeights:
    # Transforms all the weights at once, for a schedule with many boxes.
    const real* weights
    real* filters
    ConvSchedule schedule
    Blocks blocks


cdef public Py_ssize_t WinogradWeights_tasks(const WinogradWeights* k, const Pass* now) noexcept nogil:
    return count_pieces(&k.schedule)


cdef public void WinogradWeights_run(const WinogradWeights* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    cdef Piece piece = find_piece(s, task.number)
    cdef Py_ssize_t target
    for target from piece.target <= target < piece.end by s.panel:
        evaluate_filters(
            &k.blocks,
            k.weights + weight_offset(s, all_taps(s.taps), piece.group, target, piece.source),
            piece.sources,
            whole_vectors(panel_width(s, piece, target)),
            k.filters + filters_offset(s, &k.blocks, piece, target),
        )


cdef public struct Winograd:
    Convolution base
    Blocks blocks
    bint transformed  # the weights come as filters; otherwise each task transforms those that it needs


cdef public Py_ssize_t Winograd_tasks(const Winograd* k, const Pass* now) noexcept nogil:
    return count_conv_tasks(&k.base, now)


cdef public void Winograd_run(const Winograd* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef const Blocks* b = &k.blocks
    cdef const Epilogue* epilogue = &k.base.epilogue
    cdef Py_ssize_t batch = task.now.batch, number = task.number // count_spans(s), block, target, point, width
    cdef Box box = find_box(s, batch, number)
    cdef real* stage = <real*>task.scratch
    cdef real* patches = stage + b.patches_at
    cdef real* filters
    cdef real* tiles
    cdef Lookahead ahead
    cdef Dense p
    cdef Piece piece

    p.transposed, p.pairs, p.ahead = False, b.pairs, &ahead
    for block in range(ceil_div(s.sources, s.block)):
        piece = find_span(s, task.number % count_spans(s), block)
        box_input(s, Input(k.base.x, &k.base.input_transform, 0), box, piece, stage)
        p.rows = split_patches(s, b, box, stage, piece.sources, patches)
        p.depth, p.resumes, tiles = piece.sources >> b.pairs, block > 0, stage + b.tiles_at
        for target from piece.target <= target < piece.end by s.panel:
            width = panel_width(s, piece, target)
            p.vecs = ceil_div(width, LANES)
            reset_lookahead(&ahead, s.outgrows_cache)
            if piece.source + piece.sources == s.sources and target + s.panel >= piece.end:
                if number + 1 < count_boxes(s, batch):
                    expect(&ahead, input_range(s, find_box(s, batch, number + 1), k.base.x))
                expect_outputs(&ahead, epilogue, k.base.partial_sums.partner, k.base.y, box_region(s, box, piece))
            filters = <real*>panel_filters(k, piece, target, stage + b.filters_at, &ahead)
            spread_over(&ahead, all_points(b, p.rows * p.depth * p.vecs))
            for point in range(all_points(b, 1)):
                p.a, p.b, p.c = patches + point * b.patches, filters + point * b.filters, tiles + point * b.tiles
                multiply_dense(&p)
            if piece.source + piece.sources == s.sources:
                exchange_tiles(s, b, epilogue, k.base.y, box, tiles, piece.group * s.targets + target, width)
            if s.block < s.sources:
                tiles += all_points(b, b.tiles)
    finish_region(&k.base.epilogue, &k.base.partial_sums, k.base.y, box_region(s, box, piece), number)


cdef const real* panel_filters(
    const Winograd* k, Piece piece, Py_ssize_t target, real* own, Lookahead* ahead
) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef const Blocks* b = &k.blocks
    cdef const real* weights = k.base.weights
    if k.transformed:
        weights += filters_offset(s, b, piece, target)
        expect(ahead, float_range(weights + 2 * b.filters, all_points(b, b.filters)))
        return weights
    weights += weight_offset(s, all_taps(s.taps), piece.group, target, piece.source)
    evaluate_filters(b, weights, piece.sources, whole_vectors(panel_width(s, piece, target)), own)
    expect(ahead, next_weights(s, k.base.weights, all_taps(s.taps), piece, target))
    return own


cdef public struct WinogradGradient:
    ConvGradient base
    Blocks blocks


cdef public Py_ssize_t WinogradGradient_tasks(const WinogradGradient* k, const Pass* now) noexcept nogil:
    return count_shares(&k.base)


cdef public void WinogradGradient_run(const WinogradGradient* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef const Blocks* b = &k.blocks
    cdef Share share = begin_share(&k.base, task)
    cdef Piece piece = share.piece
    cdef real* stage = <real*>task.scratch
    cdef real* patches = stage + b.patches_at
    cdef real* tiles = stage + b.tiles_at
    cdef real* filters
    cdef real* gradient
    cdef Py_ssize_t number, target, point, width
    cdef Lookahead ahead
    cdef Dense p
    cdef Box box

    p.rows, p.transposed, p.pairs, p.ahead = piece.sources, True, False, &ahead
    for number in range(share.first, share.end):
        box = find_box(s, task.now.batch, number)
        box_input(s, Input(k.base.x, &k.base.input_transform, 0), box, piece, stage)
        p.depth = split_patches(s, b, box, stage, piece.sources, patches)
        p.resumes, filters = number > share.first, stage + b.filters_at
        expect_operands(&k.base, &ahead, share, task.now.batch, number + 1)
        spread_over(&ahead, all_points(b, p.rows * p.depth * ceil_div(piece.end - piece.target, LANES)))
        for target from piece.target <= target < piece.end by s.panel:
            width = panel_width(s, piece, target)
            p.vecs = ceil_div(width, LANES)
            exchange_tiles(s, b, NULL, <stored*>k.base.dy, box, tiles, piece.group * s.targets + target, width)
            for point in range(all_points(b, 1)):
                p.a, p.b, p.c = patches + point * b.patches, tiles + point * b.tiles, filters + point * b.filters
                multiply_dense(&p)
            if number == share.end - 1:
                gradient = share.gradient + weight_offset(s, all_taps(s.taps), piece.group, target, piece.source)
                add_filters(b, filters, piece.sources, whole_vectors(width), gradient)
            filters += all_points(b, b.filters)
