// Gives each TMA core its case ID from a map: a table with a cell for each core, blank where there is none.

def settings = [
    path: '{image}.qpmap',     // UTF-8 text with tabs, semicolons or commas, from the project's folder
    case_ids: [],              // or the rows themselves, such as [['P1', 'P2'], ['P3', '']]
    check_orientation: true,   // refuse a map whose blanks fit the slide better when it is turned over
    overwrite: false,          // whether to replace a different case ID
]

import com.google.gson.Gson
import qupath.lib.scripting.QP

String applyMap(imageData, Map settings) {
    def grid = imageData.hierarchy.TMAGrid
    if (!grid?.nCores())
        throw new IllegalStateException('The image has no TMA grid. Run dearray first.')
    List rows = (settings.case_ids ?: readMap(imageData, settings.path)).collect { row -> row.collect { it == null ? '' : it.toString().trim() } }
    def sizeIs = { int extra -> rows.size() == grid.gridHeight + extra && rows.every { it.size() == grid.gridWidth + extra } }
    if (sizeIs(1)) {
        // Otherwise a map with a row and a column too many would shift every case.
        def (left, top) = [rows.tail()*.head(), rows.head().tail()]
        def labelled = grid.TMACoreList.collate(grid.gridWidth)
        def fits = { core, row, column -> core.name?.toUpperCase() in ["$row-$column", "$column-$row"]*.toUpperCase() }
        if (![left, labelled].transpose().every { row, cores -> [top, cores].transpose().every { column, core -> fits(core, row, column) } })
            throw new IllegalArgumentException("The map has one row and one column more than the grid, but they are not the labels of its cores, " +
                "which run from ${labelled.first().first().name} to ${labelled.last().last().name}. Relabel the grid, or correct the map.")
        rows = rows.tail()*.tail()
    }
    if (!sizeIs(0))
        throw new IllegalArgumentException("The map has ${rows.size()} rows of ${rows*.size().unique().join(' or ')} cells, " +
            "but the grid has $grid.gridHeight rows of $grid.gridWidth. Correct one of them.")

    def unnamed = { map -> [grid.TMACoreList, map.flatten()].transpose().findAll { core, id -> !id && !core.missing }*.first() }
    def turned = ['mirrored': rows*.reverse(), 'upside down': rows.reverse(), 'turned by 180 degrees': rows.reverse()*.reverse()]
    def best = turned.min { unnamed(it.value).size() }
    if (settings.check_orientation && unnamed(best.value).size() < unnamed(rows).size())
        throw new IllegalStateException("The map may be $best.key: it is blank at ${unnamed(rows)*.name.join(', ')}, where the slide has tissue. " +
            'Turn it, or if it is right, set check_orientation to false.')
    def named = [grid.TMACoreList, rows.flatten()].transpose()
    def clashes = named.findAll { core, id -> core.caseID && core.caseID != id }*.first()
    if (clashes && !settings.overwrite)
        throw new IllegalStateException("These cores have another case ID: ${clashes*.name.join(', ')}. Correct the map, or set overwrite.")
    named.each { core, id -> id ? core.setCaseID(id) : core.metadata.remove(core.KEY_CASE_ID) }
    imageData.hierarchy.fireHierarchyChangedEvent(this)
    return "${named.count { it[1] }} cores of ${rows.flatten().findAll().toSet().size()} cases." +
        (unnamed(rows) ? " Tissue with no case: ${unnamed(rows)*.name.join(', ')}." : '')
}

List readMap(imageData, String path) {
    def file = new File(path.replace('{image}', QP.getProjectEntry()?.imageName ?: imageData.server.metadata.name))
    if (!file.isAbsolute() && QP.getProject())
        file = new File(QP.buildPathInProject(), file.path)
    if (!file.isFile())
        throw new FileNotFoundException("The map $file was not found. Set path.")
    def text = file.getText('UTF-8').replace('\uFEFF', '')
    if (text.contains('\uFFFD'))
        throw new IllegalArgumentException("The map $file is not UTF-8 text. Save it as 'CSV UTF-8'.")
    def separator = ['\t', ';'].find { text.contains(it) } ?: ','
    return text.readLines().findAll().collect { line ->
        line.split(separator + '(?=([^"]*"[^"]*")*[^"]*$)', -1).collect { it.trim().replaceAll('^"|"$', '').replace('""', '"') }
    }
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'apply_tma_map', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: applyMap(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
