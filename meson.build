project(
  'pytiml',
  'c',
  'cython',
  version: '0.2.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# The tile is written once for every size. It relies on being inlined and unrolled completely.
kernel_flags = ['-DCYTHON_INLINE=inline __attribute__((always_inline, unused))', '-fno-math-errno']
if cc.get_id() == 'gcc'
  kernel_flags += [
    '--param=max-completely-peeled-insns=20000',
    '--param=max-completely-peel-times=32',
    '--param=max-peel-branches=1000',
  ]
  if host_machine.cpu_family() == 'aarch64'
    # Scheduling before registers are given out would load all of a step's operands at once, and spill sums.
    kernel_flags += ['-fno-schedule-insns', '-frename-registers']
  endif
endif

wide_builds = {
  'avx2': ['-mavx2', '-mfma'],
  'avx512': ['-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq', '-mfma'],
}
# Those that add a dot product to another. They have its float kernels.
dot_builds = {'avx2': ['avxvnni', '-mavxvnni'], 'avx512': ['avx512vnni', '-mavx512vnni']}
if host_machine.cpu_family() == 'aarch64'
  dot_builds += {'baseline': ['dotprod', '-march=armv8.2-a+dotprod']}
endif

builds = {'baseline': []}
foreach name : host_machine.cpu_family() == 'x86_64' ? get_option('wide_builds') : []
  builds += {name: wide_builds[name]}
endforeach
int8_builds = builds
foreach name, dot : dot_builds
  if name in builds and cc.has_argument(dot[1])
    int8_builds += {dot[0]: builds[name] + dot[1]}
  endif
endforeach

narrow_builds = builds
if 'avx512' in builds and cc.has_argument('-mavx512bf16')
  narrow_builds += {'avx512bf16': builds['avx512'] + '-mavx512bf16'}
endif
float_builds = builds + {'float64': ['-DPYTIML_FLOAT64']}
foreach name, flags : narrow_builds
  float_builds += {'narrow_' + name: flags + '-DPYTIML_BFLOAT16'}
endforeach

# A function that is not marked inline has all registers to itself.
own_registers = cc.get_supported_arguments('-fno-inline-functions', '-fno-inline-functions-called-once', '-fno-ipa-cp-clone')
# A fused multiply-add rounds once and not twice, so int8 does without, and gives the same bits everywhere.
modules = {
  'kernels': {'builds': float_builds, 'flags': ['-ffp-contract=fast']},
  'int8': {'builds': int8_builds, 'flags': ['-ffp-contract=off', own_registers]},
}
translations = {}
foreach stem : ['kernels', 'int8', 'runtime']
  translated = custom_target(
    input: 'pyx' / stem + '.pyx',
    output: [stem + '.c', stem + '.h'],
    depfile: stem + '.c.dep',
    command: [
      meson.get_compiler('cython').cmd_array(), '--depfile', '--module-name', 'pytiml._compiled.' + stem,
      '-I', meson.current_source_dir() / 'pyx/core', '@INPUT@', '-o', '@OUTPUT0@',
    ],
  )
  translations += {stem: translated[0]}
  # An exported library compiles the same C as the modules do.
  custom_target(
    input: ['pyx/write_plain_c.py', translated[0]],
    output: stem + '.inc',
    command: [py, '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: py.get_install_dir() / 'pytiml/_compiled',
  )
endforeach
headers = ['pyx/core/cpu.h', 'pyx/core/simd.h', 'pyx/core/simd_int8.h', 'pyx/core/simd_maps.h']
py.install_sources(headers, subdir: 'pytiml/_compiled')

foreach stem, module : modules
  # One C file serves every build. Python finds a module by the name of its entry point, which is all that differs.
  # The catalogue includes that C, so it is the one file to compile.
  catalogue = custom_target(
    input: ['pyx/write_catalogue.py', 'pyx' / stem + '.pyx', translations[stem]],
    output: stem + '_catalogue.c',
    command: [py, '@INPUT0@', '@INPUT1@', '@OUTPUT@'],
  )
  foreach name, flags : module['builds']
    py.extension_module(
      stem + '_' + name,
      catalogue,
      c_args: [kernel_flags, module['flags'], flags, '-DPyInit_@0@=PyInit_@0@_@1@'.format(stem, name)],
      include_directories: 'pyx/core',
      dependencies: cc.find_library('m', required: false),
      subdir: 'pytiml/_compiled',
      install: true,
    )
  endforeach
endforeach

checked = get_option('bounds_checks') ? 'True' : 'False'
directives = [
  '-X', 'language_level=3,wraparound=False,auto_pickle=False,binding=False,show_performance_hints=False',
  '-X', 'boundscheck=@0@,initializedcheck=@0@'.format(checked),
]
# These modules do no arithmetic, and take twice as long to compile with more optimisation.
glue_options = get_option('optimization') in ['2', '3'] ? ['optimization=1'] : []
foreach name, folder : {'executor': 'pyx', 'cpu': 'pyx/standalone', 'locks': 'pyx/standalone'}
  py.extension_module(
    name,
    folder / name + '.pyx',
    cython_args: [directives, '--module-name', 'pytiml._compiled.' + name, '-I', meson.current_source_dir() / 'pyx/core'],
    c_args: [
      '-ffp-contract=off',
      '-DPYTIML_VERSION="@0@"'.format(meson.project_version()),
      '-DPYTIML_BUILDS="@0@"'.format(' '.join((int8_builds + narrow_builds).keys())),
    ],
    include_directories: 'pyx/core',
    dependencies: dependency('openmp', required: get_option('openmp')),
    override_options: glue_options,
    subdir: 'pytiml/_compiled',
    install: true,
  )
endforeach

# A checkout that has been imported holds bytecode, which is not part of the package.
list_caches = '''
import os, sys
print(*(os.path.relpath(folder + "/__pycache__", sys.argv[1]) for folder, _, _ in os.walk(sys.argv[1])))
'''
caches = run_command(py, '-c', list_caches, meson.current_source_dir() / 'pytiml', check: true).stdout().split()
install_subdir('pytiml', install_dir: py.get_install_dir(), exclude_directories: caches)
