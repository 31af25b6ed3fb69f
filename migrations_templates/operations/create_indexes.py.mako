<%
    name = repr(str(table.name))
    schema = f", schema={str(table.schema)!r}" if table.schema else ""
%>\
if ${op}get_context().dialect.name != 'mysql':
% for index in unless_they_exist:
    ${render_op(index)}
% endfor
else:
    # MySQL has no CREATE INDEX IF NOT EXISTS.
    indexed = []
    if not ${op}get_context().as_sql:
        schema = ${op}get_bind().schema_for_object(${sa}Table(${name}, ${sa}MetaData()${schema}))
        indexes = ${sa}inspect(${op}get_bind()).get_indexes(${name}, schema)
        indexed = [index['column_names'] for index in indexes]
% for index in plainly:
    if ${repr([str(column.name) for column in index.columns])} not in indexed:
        ${render_op(index)}
% endfor
