<%
    name, spare = repr(str(new.name)), repr(f"{new.name}_converted")
    table_name = repr(str(table.name))
    schema = f", schema={str(table.schema)!r}" if table.schema else ""
    default = new.server_default is not None and render_default(new.server_default)
    # SQLite adds a NOT NULL column only if it has a default.
    spare_default = default or (not new.nullable and "'{}'")
%>\
# Convert ${subject} from ${was} to ${becomes}, keeping what it holds.
new_type = ${render_type(new.type)}
% if only_postgresql:
if ${op}get_context().dialect.name == 'postgresql':
% else:
rows = ${sa}table(${table_name}, ${sa}column(${name}), ${sa}column(${spare})${schema})
% if was == "TEXT" and becomes != "TEXT":
if ${op}get_context().dialect.name != 'postgresql':
    blank = ${sa}func.trim(rows.c[${name}]) == ${sa}text("''")
    ${op}execute(rows.update().where(blank).values({${name}: ${sa}text("'{}'")}))
% endif
if ${op}get_context().dialect.name == 'sqlite':
    # SQLite cannot change a type, and rebuilding the table would cascade to its children.
    ${op}add_column(${table_name}, ${sa}Column(${spare}, new_type, nullable=${new.nullable}${f", server_default={spare_default}" if spare_default else ""})${schema})
    ${op}execute(rows.update().values({${spare}: rows.c[${name}]}))
    ${op}drop_column(${table_name}, ${name}${schema})
    ${op}alter_column(${table_name}, ${spare}, new_column_name=${name}${schema})
else:
% endif
% if old.server_default is not None:
    ${op}alter_column(${table_name}, ${name}, server_default=None${schema})
% endif
    ${op}alter_column(
        ${table_name},
        ${name},
        type_=new_type,
        postgresql_using=${repr(using)},
        ${"existing_" if old.nullable == new.nullable else ""}nullable=${new.nullable},
% if default and isinstance(new.server_default.arg, str):
        # MySQL takes a default for text or JSON only in parentheses.
        server_default=${sa}Grouping(${sa}literal(${default})) if ${op}get_context().dialect.name == 'mysql' else ${default},
% elif default:
        server_default=${default},
% endif
% if old.comment or new.comment:
        ${"existing_" if old.comment == new.comment else ""}comment=${repr(new.comment)},
% endif
% if table.schema:
        schema=${repr(str(table.schema))},
% endif
    )
